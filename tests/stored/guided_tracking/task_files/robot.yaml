version: 1
model: model/robot.xml
gains:
  '*':
    kp: 60.0
    kd: 3.0
    effort_limit: 25.0
    velocity_limit: null
  waist:
    kp: 200.0
    kd: 8.0
    effort_limit: 90.0
    velocity_limit: null
  '*_hip_*':
    kp: 300.0
    kd: 10.0
    effort_limit: 120.0
    velocity_limit: null
  '*_knee':
    kp: 300.0
    kd: 10.0
    effort_limit: 140.0
    velocity_limit: null
  '*_ankle_*':
    kp: 150.0
    kd: 4.0
    effort_limit: 50.0
    velocity_limit: null
keyframe: null
joint_pos: {}
action_scale:
  '*': 0.1
  '*_hip_*': 0.3
  '*_knee': 0.3
  '*_ankle_*': 0.3
base: null
feet: []
held: []
height: null
stride_seconds: null
anchor: torso
bodies:
- pelvis
- torso
- '*_thigh'
- '*_shin'
- '*_foot'
- '*_forearm'
- '*_hand'
extremities:
- '*_foot'
- '*_hand'
