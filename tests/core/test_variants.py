"""Envs with different models move as each model does alone in plain MuJoCo."""

import mujoco
import numpy as np
import pytest
import torch

from support import NEWTON, close
from unilab_core import EnvCfg, ManagerBasedEnv, ManagerEnvCfg, UserError, mdp
from unilab_core.managers import EventTerm, ObservationGroup, ObservationTerm
from unilab_core.sim import ContactSensorCfg, EntityCfg, Scene, SceneCfg, SimCfg

# A box with a slanted top, as a mesh with its own faces.
WEDGE = """<mesh name="shape" vertex="-.05 -.03 0  .05 -.03 0  .05 .03 0  -.05 .03 0
  -.05 -.03 .02  .05 -.03 .06  .05 .03 .06  -.05 .03 .02"
  face="0 2 1  0 3 2  4 5 6  4 6 7  0 1 5  0 5 4  1 2 6  1 6 5  2 3 7  2 7 6  3 0 4  3 4 7"/>"""
SPIKE = '<mesh name="shape" vertex="0 0 0  .08 0 0  0 .08 0  0 0 .08"/>'


def thing(geoms, assets="", table=0.05, joint="<freejoint/>"):
    return f"""<mujoco><asset>{assets}</asset><worldbody>
    <body name="table" pos="0 0 {table}"><geom type="box" size=".5 .5 {table / 2}"/></body>
    <body name="thing" pos="0 0 .25" euler="10 20 0">{joint}{geoms}</body></worldbody></mujoco>"""


MODELS = [
    thing('<geom type="mesh" mesh="shape"/>', SPIKE.replace(".08", ".02")),
    thing('<geom type="mesh" mesh="shape" friction=".3"/>', WEDGE, table=0.1),
    thing(
        '<geom type="mesh" mesh="shape"/><geom type="capsule" size=".02 .05" pos=".1 0 0"/>'
        '<geom size=".2" contype="0" conaffinity="0" mass="0"/>',
        SPIKE,
    ),
]
SIM = SimCfg(dt=0.002)


def cfg_of(models=MODELS, **sensors):
    return SceneCfg({"it": EntityCfg(models[0], variants=models[1:])}, sensors)


def dropped(xml, steps, mass_scale=1):
    model = mujoco.MjModel.from_xml_string(xml)
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, steps)
    return data.qpos, mass_scale * model.body("thing").mass[0]


def test_each_env_moves_as_its_model_does_alone():
    scene = Scene(cfg_of(), SIM, num_envs=4)
    assert scene["it"].variants.index.tolist() == [0, 1, 2, 0]
    scene.step(200)
    for index, variant in enumerate([0, 1, 2, 0]):
        close(scene.state.qpos[index], dropped(MODELS[variant], 200)[0], 2e-4)


def test_an_env_takes_another_model_and_leaves_the_others_alone():
    scene, mask = Scene(cfg_of(), SIM, num_envs=3), torch.tensor([True, False, True])
    scene.step(50)
    scene.reset(mask)
    scene["it"].variants.choose(torch.tensor([2, 2, 1]), mask)
    scene.step(200)
    for index, (variant, steps) in enumerate([(2, 200), (1, 250), (1, 200)]):
        close(scene.state.qpos[index], dropped(MODELS[variant], steps)[0], 2e-4)


def test_a_mass_scale_multiplies_each_variants_own_mass():
    scene = Scene(cfg_of(weight=ContactSensorCfg("it", "thing")), SIM, num_envs=3)
    scene["it"].bodies("thing").scale_mass(torch.tensor(2.0))
    scene["it"].variants.choose(torch.tensor([1, 0, 1]))
    scene.step(1500)
    weights = [9.81 * dropped(MODELS[variant], 0, mass_scale=2)[1] for variant in (1, 0, 1)]
    np.testing.assert_allclose(scene.sensor("weight").force_w[:, 0, 0, 2], weights, rtol=0.01)


def test_a_large_mesh_in_a_small_ones_place_touches_with_its_far_corners():
    ball = '<body name="ball" pos=".07 0 .34"><joint type="slide"/><geom size=".004"/></body>'
    upright = (model.replace('euler="10 20 0"', "").replace("<freejoint/>", "") for model in MODELS)
    models = [model.replace("</worldbody>", f"{ball}</worldbody>") for model in upright]
    models[1] = models[1].replace('name="shape"', 'name="shape" scale="1.5 1 1"')
    scene = Scene(cfg_of(models), SIM, num_envs=3)
    scene["it"].bodies("ball").scale_mass(torch.tensor(1.0))
    scene.step(200)
    close(scene.state.qpos, [dropped(model, 200)[0] for model in models], 2e-4)


def test_a_friction_that_was_set_outlasts_a_change_of_variant():
    scene = Scene(cfg_of(), SIM, num_envs=2)
    scene["it"].geoms().set_friction(torch.tensor(0.1), torch.tensor([True, False]))
    with pytest.raises(UserError, match="0 to 2, not 3"):
        scene["it"].variants.choose(3)
    scene["it"].variants.choose(torch.tensor([1, 0]))
    close(scene._physics.fields.values("geom_friction")[:, 1, 0], [0.1, 1])  # noqa: SLF001


def test_a_variants_own_model_can_be_had():
    model = Scene(cfg_of(), SIM).model_with({"it": 2})
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 200)
    close(data.qpos, dropped(MODELS[2], 200)[0], 1e-6)


def test_an_event_samples_every_variant():
    def variant(runtime):
        return runtime.scene["it"].variants.index

    cfg = ManagerEnvCfg(
        scene=cfg_of(),
        events={"shape": EventTerm(mdp.draw_variant, {"entity": "it"})},
        observations={"actor": ObservationGroup({"variant": ObservationTerm(variant)})},
    )
    env = ManagerBasedEnv(cfg, EnvCfg(num_envs=2))
    assert {env.reset()["actor"][0, 0].item() for _ in range(20)} == {0, 1, 2}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (thing('<geom size=".02"/>', joint='<joint type="slide"/>'), "dof_"),
        (MODELS[0].replace('"thing"', '"other"'), "names or the order of its bodies"),
        (MODELS[0].replace("0 0 .25", "0 0 .3"), "qpos0"),
        (MODELS[0].replace("<worldbody>", '<worldbody><geom size="1"/>'), "<worldbody>"),
    ],
    ids=["joint", "name", "start", "ground"],
)
def test_a_variant_of_another_structure_is_refused(other, message):
    with pytest.raises(UserError, match=f"variant 1 of entity 'it'.*{message}"):
        Scene(cfg_of([MODELS[0], other]), SIM)


def test_what_knows_one_model_only_is_refused():
    with pytest.raises(UserError, match="body_mass differs between its variants"):
        Scene(cfg_of(), SIM)["it"].field("body_mass", "thing")


@pytest.mark.parametrize("backend", [pytest.param("newton", marks=NEWTON)])
def test_newton_refuses_variants_by_name(backend):
    with pytest.raises(UserError, match="NewtonBackend gives every env one model"):
        Scene(cfg_of(), SIM, backend=backend)
