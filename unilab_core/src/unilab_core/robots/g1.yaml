# Unitree's G1, from MuJoCo Menagerie. Give its file or folder as task.robot_model.
model: unitree_g1/g1.xml
joint_pos:
  "*_hip_pitch_*": -0.25
  "*_knee_*": 0.55
  "*_ankle_pitch_*": -0.3
  "*_shoulder_pitch_*": 0.2
  left_shoulder_roll_joint: 0.25
  right_shoulder_roll_joint: -0.25
  "*_elbow_*": 1.0
gains: # those of Unitree's own walking controller. The model limits the torques.
  "*_hip_*": {kp: 100, kd: 2}
  "*_knee_*": {kp: 150, kd: 4}
  "*_ankle_*": {kp: 40, kd: 2}
  "waist_*": {kp: 300, kd: 3}
  "*_shoulder_*": {kp: 100, kd: 2}
  "*_shoulder_yaw_*": {kp: 50, kd: 2}
  "*_elbow_*": {kp: 50, kd: 2}
  "*_wrist_*": {kp: 20, kd: 1}
action_scale:
  "*": 0
  "*_hip_pitch_*": 0.8
  "*_hip_roll_*": 0.5
  "*_hip_yaw_*": 0.4
  "*_knee_*": 0.8
  "*_ankle_pitch_*": 0.8
  "*_ankle_roll_*": 0.3
  "waist_*": 0.15
  "*_shoulder_*": 0.25
  "*_elbow_*": 0.25

# For walking.
base: pelvis
feet: "*_ankle_roll_link"
held: ["waist_*", "*_shoulder_*", "*_elbow_*", "*_wrist_*"]

# For tracking a motion.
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
