"""Places the colour cameras: one that faces the robot, and one on each wrist."""

import numpy as np

from unilab_chord.hands.kinematics import HandKinematics
from unilab_chord.hands.rig import Rig
from unilab_chord.scene.geometry import normalize
from unilab_chord.scene.reference import Reference
from unilab_chord.settings import CamerasCfg
from unilab_core.sim import ColorCameraCfg

_FRONT_FOVY, _WRIST_FOVY = 50.0, 85.0
_ELEVATION, _SIDEWAYS = np.radians(35), np.radians(25)
"""The fixed camera looks down by this angle, from this far to one side of straight ahead."""
_ROOM = 0.25
"""It sees this many metres around the objects' paths, for their placement and for the hands."""
_TOWARDS_THUMB, _OFF_THE_PALM = 0.6, 0.5
"""A wrist's camera is this far from the wrist, in lengths from there to the grasp."""


def camera_sensors(cfg: CamerasCfg, rig: Rig, reference: Reference) -> dict[str, ColorCameraCfg]:
    """Return the cameras by name. `rig` has the hands without any arms."""
    cameras = {"front": _front_camera(cfg, reference)}
    for hand, side in enumerate(rig.sides):
        cameras[f"{side}_wrist"] = _wrist_camera(cfg, rig, hand)
    return cameras


def _front_camera(cfg: CamerasCfg, reference: Reference) -> ColorCameraCfg:
    motion = reference.motion
    places = motion.object_pos.reshape(-1, 3)
    centre = (places.min(0) + places.max(0)) / 2
    radius = np.linalg.norm(places - centre, axis=1).max() + _ROOM
    x, y, _ = (motion.object_pos.mean(1) - motion.wrist_pos.mean(1)).mean(0)
    bearing = np.arctan2(y, x) + _SIDEWAYS
    away = normalize(np.array([np.cos(bearing), np.sin(bearing), np.tan(_ELEVATION)]))
    pos = centre + away * radius / np.tan(np.radians(_FRONT_FOVY) / 2)
    return ColorCameraCfg(
        pos=cfg.front_pos or _point(pos),
        look_at=_point(centre),
        width=cfg.width,
        height=cfg.height,
        fovy=_FRONT_FOVY,
    )


def _wrist_camera(cfg: CamerasCfg, rig: Rig, hand: int) -> ColorCameraCfg:
    """Aim at where the fingers close, from the palm's side of the wrist and beside the thumb."""
    side, transmission = rig.sides[hand], rig.transmissions[hand]
    kinematics = HandKinematics(Rig(rig.model, (side,)))
    links, (wrist, *tips_b) = kinematics.body_ids(*rig.spec.fingertips), rig.points[hand]

    def fingertips(motors: np.ndarray) -> np.ndarray:
        kinematics.set_pose(np.zeros(3), np.array([1.0, 0, 0, 0]), transmission.to_joints(motors))
        return np.asarray(kinematics.points_w(links, np.array([tips_b]))[0])

    straight = fingertips(np.zeros(len(transmission.motors)).clip(*transmission.limits))
    lower, upper = transmission.limits
    closed = [max(limits, key=abs) for limits in zip(upper, lower, strict=True)]
    curled = fingertips(np.array(closed) / 2)
    fingers = slice(1, None) if len(straight) > 1 else slice(None)
    along = normalize(straight[fingers].mean(0) - wrist)
    closing = (curled - straight)[fingers].mean(0)
    inward = normalize(closing - along * (along @ closing))
    across = np.cross(along, inward)
    thumbward = np.copysign(1, across @ (straight[0] - wrist)) * across
    grasp = (straight[fingers].mean(0) + curled.mean(0)) / 2
    reach = np.linalg.norm(grasp - wrist)
    pos = wrist + reach * (_TOWARDS_THUMB * thumbward + _OFF_THE_PALM * inward)
    return ColorCameraCfg(
        "hands",
        body=rig.palms[hand],
        pos=getattr(cfg, f"{side}_wrist_pos") or _point(pos),
        look_at=_point(grasp + _OFF_THE_PALM * reach * inward / 2),
        up=_point(-inward),
        width=cfg.width,
        height=cfg.height,
        fovy=_WRIST_FOVY,
    )


def _point(values: np.ndarray) -> tuple[float, float, float]:
    x, y, z = values.tolist()
    return x, y, z
