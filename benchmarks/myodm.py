"""Convert the MyoDM recordings, which come in MyoSuite's wheel, to keypoints, poses and meshes."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import mujoco
import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.wheels import unpack_data

WHEEL = "myosuite==2.12.2"  # 3.0.0 lacks the clips
TERMS = (
    "MyoDM (Caggiano et al., 2023) is derived from GRAB (Taheri et al., 2020). It is for "
    "non-commercial use only. Never redistribute it, converted or not, and credit both works."
)

_CLIPS = "myosuite/envs/myo/myodm/data"
_MODEL = "myosuite/envs/myo/assets/hand/myohand_object.xml"
_NEEDED = (
    _CLIPS,
    "myosuite/envs/myo/assets",
    "myosuite/simhive/furniture_sim",
    "myosuite/simhive/myo_sim",
    "myosuite/simhive/object_sim",
)
# For each digit, three bodies from its base, and the site at its tip.
_DIGITS = (
    ("firstmc", "proximal_thumb", "distal_thumb", "THtip"),
    ("proxph2", "midph2", "distph2", "IFtip"),
    ("proxph3", "midph3", "distph3", "MFtip"),
    ("proxph4", "midph4", "distph4", "RFtip"),
    ("proxph5", "midph5", "distph5", "LFtip"),
)
_COLLISION_GROUP = 3
_BODY_HEIGHT = 0.035  # the recorded positions are relative to the object's body in the model


@dataclass(frozen=True)
class Recording:
    """One clip in MyoDM's own frame, whose table is near z = 0."""

    name: str
    keypoints: np.ndarray
    pos: np.ndarray
    quat: np.ndarray
    mesh: trimesh.Trimesh

    @property
    def turns(self) -> Rotation:
        return Rotation.from_quat(self.quat, scalar_first=True)

    @property
    def table_height(self) -> float:
        return self.lowest_point(0)

    @property
    def mass(self) -> float:
        """From the volume, since the models' own masses are unreal."""
        return float(np.clip(500 * abs(self.mesh.volume), 0.02, 0.5))

    def lowest_point(self, frame: int) -> float:
        up = self.turns[frame].as_matrix()[2]
        return float(self.pos[frame, 2] + (self.mesh.vertices @ up).min())


def clean_recordings() -> Iterator[Recording]:
    """Download the wheel, and yield the clips that a hand could physically follow."""
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        unpack_data(WHEEL, _NEEDED, root)
        yield from filter(_is_clean, _recordings(root))


def _recordings(root: Path) -> Iterator[Recording]:
    files: dict[str, list[Path]] = {}
    for file in sorted((root / _CLIPS).glob("MyoHand_*.npz")):
        files.setdefault(file.stem.split("_")[1], []).append(file)
    for thing, clips in files.items():
        model = _load_model(root, thing)
        mesh = _object_mesh(model, thing)
        for file in clips:
            yield _lowered(_without_false_start(_read(file, model, mesh)))


def _load_model(root: Path, thing: str) -> mujoco.MjModel:
    template = root / _MODEL
    filled = template.with_stem(f"with_{thing}")  # beside it, for its relative includes
    filled.write_text(template.read_text().replace("OBJECT_NAME", thing))
    return mujoco.MjModel.from_xml_path(str(filled))


def _object_mesh(model: mujoco.MjModel, thing: str) -> trimesh.Trimesh:
    visual = (model.geom_bodyid == model.body(thing).id) & (model.geom_group != _COLLISION_GROUP)
    parts = []
    for geom in np.flatnonzero(visual):
        mesh = model.mesh(model.geom_dataid[geom])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
        turn = Rotation.from_quat(model.geom_quat[geom], scalar_first=True)
        parts.append(trimesh.Trimesh(turn.apply(vertices) + model.geom_pos[geom], faces))
    return trimesh.util.concatenate(parts)


def _read(file: Path, model: mujoco.MjModel, mesh: trimesh.Trimesh) -> Recording:
    with np.load(file) as stored:
        joints, poses = stored["robot"], stored["object"]
    frames = min(len(joints), len(poses))
    return Recording(
        file.stem.removeprefix("MyoHand_"),
        _keypoints(model, joints[:frames]),
        poses[:frames, :3] + [0, 0, _BODY_HEIGHT],
        poses[:frames, 3:],
        mesh,
    )


def _keypoints(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    data, frames = mujoco.MjData(model), []
    for qpos in joints:
        data.qpos[: len(qpos)] = qpos
        mujoco.mj_kinematics(model, data)
        points = [data.body("lunate").xpos]
        for *bodies, tip in _DIGITS:
            points += [*(data.body(body).xpos for body in bodies), data.site(tip).xpos]
        frames.append(np.array(points))
    return np.array(frames)


def _without_false_start(clip: Recording) -> Recording:
    """Drop frame 0 where it is a resting pose that the motion does not continue."""
    moved = np.linalg.norm(clip.pos[1] - clip.pos[0])
    turned = (clip.turns[1] * clip.turns[0].inv()).magnitude()
    if moved <= 0.002 and turned <= 0.02:
        return clip
    return replace(clip, keypoints=clip.keypoints[1:], pos=clip.pos[1:], quat=clip.quat[1:])


def _lowered(clip: Recording) -> Recording:
    """Put a floating object on the table. The hand stays, as that is where it already grasps."""
    if clip.table_height < 0.01:
        return clip
    return replace(clip, pos=clip.pos - [0, 0, clip.table_height])


def _is_clean(clip: Recording) -> bool:
    """Whether nothing sinks into the table, and the fingertips are at the lifted object."""
    lowest = min(clip.keypoints[..., 2].min(), *map(clip.lowest_point, range(len(clip.pos))))
    lifted = clip.pos[:, 2] > clip.pos[0, 2] + 0.01
    if lowest < clip.table_height - 0.01 or not lifted.any():
        return False
    gaps = _fingertip_gaps(clip)[lifted]
    pinch = np.maximum(gaps[:, 0], gaps[:, 1:].min(1))
    return bool(np.median(gaps.min(1)) <= 0.01 and np.median(pinch) <= 0.02)


def _fingertip_gaps(clip: Recording) -> np.ndarray:
    """Each fingertip's distance from the object's surface, (frames, 5), thumb first."""
    surface, _ = trimesh.sample.sample_surface(clip.mesh, 50_000, seed=0)
    offsets = clip.keypoints[:, 4::4] - clip.pos[:, None]
    return KDTree(surface).query(offsets @ clip.turns.as_matrix())[0]
