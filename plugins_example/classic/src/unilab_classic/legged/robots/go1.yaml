# Unitree's Go1, from MuJoCo Menagerie. Give its file or folder as task.robot_model.
model: unitree_go1/go1.xml
base: trunk
feet: [FR, FL, RR, RL]
keyframe: home
gains: # the model's own, whose joints have the damping
  "*": {kp: 100, effort_limit: 23.7}
  "*_calf_joint": {kp: 100, effort_limit: 35.55}
action_scale: {"*": 0.9, "*_hip_joint": 0.45}
height: 0.28
