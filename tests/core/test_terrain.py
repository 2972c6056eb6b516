"""Generated ground, and the curriculum over its levels."""

import mujoco
import numpy as np
import pytest
import torch

from unilab_core import EnvCfg, ManagerEnvCfg, ManagerRLEnv, UserError, mdp
from unilab_core.managers import (
    EventTerm,
    ObservationGroup,
    ObservationTerm,
    Term,
    TerminationTerm,
)
from unilab_core.sim import EntityCfg, HeightScannerCfg, Scene, SceneCfg, SimCfg, TerrainCfg

BALL = """<mujoco><worldbody><body name="ball" pos="0 0 1">
  <freejoint/><geom size=".05" group="1"/></body></worldbody></mujoco>"""
SMALL = TerrainCfg(levels=3, tile_size=4.0, spawn_size=0.8, block_size=0.4)
ENTITIES = {"ball": EntityCfg(BALL)}


def ray_heights(model, xy):
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    down, ground = np.array([0, 0, -1.0]), np.array([1, 0, 0, 0, 0, 0], np.uint8)
    starts = [np.array([x, y, 9.0]) for x, y in np.asarray(xy)]
    return np.array([9 - mujoco.mj_ray(model, data, s, down, ground, 1, -1, None) for s in starts])


@pytest.mark.parametrize("cfg", [TerrainCfg(), SMALL, TerrainCfg(kinds=("flat",))])
def test_heights_are_those_of_downward_rays(cfg):
    scene = Scene(SceneCfg(ENTITIES, terrain=cfg))
    xy = np.random.default_rng(0).uniform(-1, 5, (1500, 2)) * cfg.tile_size
    heights = scene.terrain.height_at(torch.tensor(xy).float().view(3, 500, 2))
    np.testing.assert_allclose(heights.flatten(), ray_heights(scene.model, xy), atol=1e-5)
    assert len(scene["terrain"].geoms().names) == scene.model.ngeom - 1


def test_patches_edges_and_surroundings_are_at_zero():
    scene = Scene(SceneCfg(ENTITIES, terrain=SMALL))
    assert scene.terrain.origins.shape == (3, 4, 3)
    assert scene.terrain.origins[2, 1].tolist() == [4, 8, 0]
    patch = np.random.default_rng(0).uniform(-0.4, 0.4, (20, 2))
    edge = np.column_stack([np.full(20, 1.99999), np.linspace(-1.99, 1.99, 20)])
    offsets = np.concatenate([patch, edge, -edge, edge[:, ::-1], -edge[:, ::-1], [[-500, 500]]])
    xy = scene.terrain.origins[..., None, :2].numpy() + offsets
    np.testing.assert_allclose(ray_heights(scene.model, xy.reshape(-1, 2)), 0, atol=1e-4)
    assert scene.terrain.height_at(torch.tensor([torch.nan, torch.inf])) == 0


@pytest.mark.parametrize("level", [0, 2])
def test_levels_rise_to_the_stated_maximum(level):
    model, share = Scene(SceneCfg(ENTITIES, terrain=SMALL)).model, (level + 1) / 3
    x = np.arange(0.005, 2, 0.01)
    rough, slopes, stairs, steps = (
        ray_heights(model, np.column_stack([4 * column + x, np.full_like(x, 4 * level + 0.13)]))
        for column in range(4)
    )
    assert 0.4 * 0.08 * share < rough.max() <= 0.08 * share
    assert set(np.round(np.diff(slopes) / 0.01 / (0.3 * share), 3)) >= {-1, 0, 1}
    assert np.abs(np.diff(slopes)).max() == pytest.approx(0.01 * 0.3 * share, rel=1e-3)
    assert set(np.round(np.diff(stairs) / (0.08 * share), 3)) == {-1, 0, 1}
    assert 0.2 * 0.08 * share < np.abs(np.diff(steps)).max() <= 0.08 * share


def test_the_seed_decides_the_ground():
    first, again, other = (
        Scene(SceneCfg(ENTITIES, terrain=TerrainCfg(levels=1, seed=seed))).model
        for seed in (1, 1, 2)
    )
    for array in ("hfield_data", "geom_size"):
        assert np.array_equal(getattr(first, array), getattr(again, array))
        assert not np.array_equal(getattr(first, array), getattr(other, array))


def test_mistakes_are_named():
    with pytest.raises(UserError, match=r"multiple of 0\.1"):
        TerrainCfg.parse({"stair_width": 0.25})
    with pytest.raises(UserError, match=r"no room for stairs.*3\.2 m"):
        Scene(SceneCfg(ENTITIES, terrain=TerrainCfg(kinds=("stairs",), tile_size=3.0)))
    with pytest.raises(UserError, match="another name"):
        Scene(SceneCfg({"terrain": EntityCfg(BALL)}, terrain=SMALL))
    with pytest.raises(UserError, match="no terrain"):
        _ = Scene(SceneCfg(ENTITIES)).terrain
    with pytest.raises(UserError, match="from 0 to 2"):
        gliders(4, levels=3)


def gliders(num_envs, **params):
    """Weightless balls that are told to go at 1 m/s for 2 s, and fail above 5 m."""
    ball = {"entity": "ball"}
    observed = {
        "scan": ObservationTerm(mdp.height_scan, {"sensor": "scan"}),
        "height": ObservationTerm(mdp.height_above_terrain, ball),
    }
    cfg = ManagerEnvCfg(
        scene=SceneCfg(ENTITIES, {"scan": HeightScannerCfg("ball", "ball")}, SMALL),
        sim=SimCfg(dt=0.1, gravity=(0, 0, 0)),
        substeps=5,
        episode_seconds=2,
        commands={
            "velocity": Term(mdp.VelocityCommand, {"forward": (1, 1)}),
            "levels": Term(mdp.TerrainLevels, {**ball, "velocity": "velocity", **params}),
        },
        events={"root": EventTerm(mdp.reset_root, {**ball, "x": (0.1, 0.1)})},
        observations={"actor": ObservationGroup(observed)},
        terminations={"high": TerminationTerm(lambda r: r.scene["ball"].root.pos_w[:, 2] > 5)},
    )
    env = ManagerRLEnv(cfg, EnvCfg(num_envs=num_envs))
    env.reset()
    return env, env.runtime.commands["levels"]


def glide(env, velocity):
    env.scene["ball"].root.write_vel_w(torch.tensor(velocity).float(), torch.zeros(3))
    return [env.step(torch.zeros(env.num_envs, 0)) for _ in range(4)][-1]


def test_envs_move_between_levels_by_how_they_did():
    env, levels = gliders(6)
    glide(env, [1, 0, 0])
    assert levels.level.tolist() == [1] * 6
    good, middling, slow, astray, failing = (
        [1, 0, 0],
        [0.55, 0, 0],
        [0.2, 0, 0],
        [0, 1, 0],
        [1, 0, 2.2],
    )
    glide(env, [good, middling, slow, astray, failing, good])
    assert levels.level.tolist() == [2, 1, 0, 0, 0, 2]
    starts = [[0.1, 8, 1], [4.1, 4, 1], [8.1, 0, 1], [12.1, 0, 1], [0.1, 0, 1], [4.1, 8, 1]]
    np.testing.assert_allclose(env.scene["ball"].root.pos_w, starts, atol=1e-6)
    log = env.step(torch.zeros(6, 0)).info["log"]
    assert log["Curriculum/terrain_level"] == pytest.approx(5 / 6)

    resumed, restored = gliders(8)
    glide(resumed, [0, 0, 0])
    resumed.load_state_dict(env.state_dict())
    resumed.reset()
    assert restored.level.tolist() == [2, 1, 0, 0, 0, 2, 2, 1]


def test_envs_past_the_top_go_to_any_level():
    env, levels = gliders(24)
    for _ in range(3):
        glide(env, [1, 0, 0])
    assert set(levels.level.tolist()) == {0, 1, 2}


def test_fixed_levels_stay():
    env, levels = gliders(8, levels=[-1, 1])
    env.load_state_dict(gliders(8)[0].state_dict())
    glide(env, [0, 0, 0])
    assert levels.level.tolist() == [2, 2, 2, 2, 1, 1, 1, 1]
    assert levels.column.tolist() == [0, 1, 2, 3, 0, 1, 2, 3]
