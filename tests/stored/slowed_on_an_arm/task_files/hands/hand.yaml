version: 2
right: right/hand.xml
left: left/hand.xml
pair_by_shape: false
palm: palm
wrist:
- 0.0
- 0.0
- 0.0
joints:
- a_1
- a_2
- b_1
- b_2
fingertips:
  a_tip:
  - 0.0
  - 0.0
  - -0.038
  b_tip:
  - 0.0
  - 0.0
  - -0.038
contact_links:
- palm
- a_tip
- b_tip
never_colliding: []
finger_kp: 1.7
finger_kd: 0.1
finger_effort: 10.0
finger_speed: null
finger_acceleration: null
