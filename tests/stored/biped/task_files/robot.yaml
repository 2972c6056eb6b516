version: 1
model: model/robot.xml
gains:
  '*':
    kp: 200.0
    kd: 5.0
    effort_limit: 90.0
    velocity_limit: null
keyframe: null
joint_pos:
  '*_hip_pitch': -0.3
  '*_knee': 0.6
  '*_ankle_pitch': -0.3
action_scale: {}
base: pelvis
feet:
- '*_foot'
held:
- waist
- '*_shoulder*'
- '*_elbow'
height: null
stride_seconds: null
anchor: null
bodies: []
extremities: []
