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
action_scale: {"*": 0.1, "*_hip_*": 0.25, "*_knee_*": 0.3, "*_ankle_*": 0.2, "*_wrist_*": 0.02}
