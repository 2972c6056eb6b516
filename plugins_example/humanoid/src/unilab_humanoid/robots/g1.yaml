# Unitree's G1 with 29 joints, from MuJoCo Menagerie. Give its file or folder as task.robot_model.
model: unitree_g1/g1.xml
keyframe: stand
anchor: torso_link
bodies:
  - pelvis
  - torso_link
  - "*_hip_roll_link"
  - "*_knee_link"
  - "*_ankle_roll_link"
  - "*_shoulder_roll_link"
  - "*_elbow_link"
  - "*_wrist_yaw_link"
extremities: ["*_ankle_roll_link", "*_wrist_yaw_link"]
# Softer than Menagerie's 500, so that limbs give way where a clip passes one through another.
gains:
  "*_hip_*": {kp: 200, kd: 10}
  "*_knee_*": {kp: 300, kd: 10}
  "*_ankle_pitch_*": {kp: 150, kd: 5}
  "*_ankle_roll_*": {kp: 40, kd: 2}
  "*_shoulder_*": {kp: 150, kd: 5}
  "*_elbow_*": {kp: 150, kd: 5}
action_scale:
  "*": 0
  "*_hip_*": 0.45
  "*_knee_*": 0.45
  "*_ankle_*": 0.55
  "waist_*": 0.15
  "*_shoulder_*": 0.25
  "*_elbow_*": 0.25
