# The built-in quadruped, whose model is generated.
base: trunk
feet: [front_left_foot, front_right_foot, rear_left_foot, rear_right_foot]
joint_pos: {"*_thigh": 0.78, "*_calf": -1.5}
gains:
  "*": {kp: 40, kd: 1.2, effort_limit: 23.7}
action_scale: {"*": 0.9, "*_hip": 0.45}
height: 0.3
