import pytest

from support import close
from unilab_core import UserError
from unilab_core.sim import ContactSensorCfg, EntityCfg, Scene, SceneCfg

DUMBBELL = """
<mujoco><worldbody><body name="bar" pos="0 0 .1"><freejoint/>
  <geom name="left" size=".1" pos="-.5 0 0" mass="1"/>
  <geom name="right" size=".1" pos=".5 0 0" mass="3"/>
</body></worldbody></mujoco>"""
SLAB = '<geom type="box" size=".2 .2 .1" pos="{} 0 -.1"/>'


def slabs(*places):
    return EntityCfg(f"<mujoco><worldbody>{''.join(map(SLAB.format, places))}</worldbody></mujoco>")


def scene_with(**sensors):
    """The left end lies on `step`, and the right on one of the 500 slabs of `terrain`."""
    terrain = slabs(*(0.5 + at for at in range(500)))
    entities = {"step": slabs(-0.5), "terrain": terrain, "bar": EntityCfg(DUMBBELL)}
    return Scene(SceneCfg(entities, sensors), threads=1)


def test_a_large_terrain_is_told_from_other_ground_with_few_sensors():
    scene = scene_with(
        ends=ContactSensorCfg("bar", geoms=["left", "right"], other="terrain"),
        bar=ContactSensorCfg("bar", other="terrain"),
        step=ContactSensorCfg("bar", other="step"),
        all=ContactSensorCfg("bar", geoms="*", merged=True),
    )
    scene.step(200)
    assert scene.backend._batch.model.nsensor < 10  # noqa: SLF001
    assert scene.sensor("ends").body_names == ("left", "right")
    close(scene.sensor("ends").force_w[0, :, 0], [[0, 0, 0], [0, 0, 3 * 9.81]], 0.02)
    close(scene.sensor("ends").pos_w[0, :, 0], [[0, 0, 0], [0.5, 0, 0]], 1e-3)
    close(scene.sensor("bar").force_w[0], [[[0, 0, 3 * 9.81]]], 0.02)
    close(scene.sensor("bar").pos_w[0], [[[0.5, 0, 0]]], 1e-3)
    close(scene.sensor("step").force_w[0], [[[0, 0, 9.81]]], 0.02)
    close(scene.sensor("all").force_w[0], [[[0, 0, 4 * 9.81]]], 0.02)
    close(scene.sensor("all").pos_w[0], [[[0.25, 0, 0]]], 1e-3)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"geoms": "lft"}, r"sensor 'feet'.*'lft'.*left"),
        ({"geoms": "left", "bodies": "bar"}, "not both"),
        ({"other_geoms": "left"}, "needs `other`"),
        ({"geoms": []}, "No body or geom"),
    ],
)
def test_mistaken_choices_are_named(choice, message):
    with pytest.raises(UserError, match=message):
        Scene(SceneCfg({"bar": EntityCfg(DUMBBELL)}, {"feet": ContactSensorCfg("bar", **choice)}))
