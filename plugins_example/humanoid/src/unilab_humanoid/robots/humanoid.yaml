# The built-in humanoid, whose model is generated.
anchor: torso
bodies: [pelvis, torso, "*_thigh", "*_shin", "*_foot", "*_forearm", "*_hand"]
extremities: ["*_foot", "*_hand"]
gains:
  "*": {kp: 60, kd: 3, effort_limit: 25}
  waist: {kp: 200, kd: 8, effort_limit: 90}
  "*_hip_*": {kp: 300, kd: 10, effort_limit: 120}
  "*_knee": {kp: 300, kd: 10, effort_limit: 140}
  "*_ankle_*": {kp: 150, kd: 4, effort_limit: 50}
action_scale: {"*": 0.1, "*_hip_*": 0.3, "*_knee": 0.3, "*_ankle_*": 0.3}
