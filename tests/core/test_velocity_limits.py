import pytest
import torch

from unilab_core import UserError
from unilab_core.sim import Backend, EntityCfg, Scene, SceneCfg, Servo
from unilab_core.sim.backends.mujoco import MujocoBackend

CART = """
<mujoco><worldbody><body><joint name="x" type="slide" axis="1 0 0" {joint}/>
  <geom size=".1" mass="1"/></body></worldbody><actuator>{actuator}</actuator></mujoco>"""
OWN = {"velocity_limits": {"x": 2.0}}


def cart(joint="", actuator="", **cfg):
    entity = EntityCfg(CART.format(joint=joint, actuator=actuator), **cfg)
    return Scene(SceneCfg({"cart": entity}), threads=1)


@pytest.mark.parametrize(
    "model",
    [
        {"servos": {"*": Servo(kp=100, effort_limit=20, velocity_limit=2)}},
        {"actuator": '<position joint="x" kp="100" forcerange="-20 20"/>', **OWN},
        {"joint": 'actuatorfrcrange="-20 20"', "actuator": '<motor joint="x" gear="4"/>', **OWN},
        {"joint": 'actuatorfrcrange="-20 20"', "servos": {"x": Servo(100, 0, 50)}, **OWN},
    ],
)
def test_a_motor_approaches_its_limit_as_a_dc_motor_does(model):
    """20 N on 1 kg add 0.1 m/s in a substep at stall: 5% of what is missing of 2 m/s."""
    scene = cart(**model)
    joint = scene["cart"].joints()
    joint.set_ctrl(torch.tensor(100.0))
    scene.step(20)
    assert joint.vel.item() == pytest.approx(2 * (1 - 0.95**20), abs=1e-5)


def test_a_small_effort_is_left_as_it_is():
    scene = cart(actuator='<motor joint="x" forcerange="-20 20"/>', **OWN)
    scene["cart"].joints().set_ctrl(torch.tensor(5.0))
    scene.step(20)
    assert scene["cart"].joints().vel.item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"servos": {"x": Servo(kp=1, velocity_limit=2)}}, "needs an effort limit"),
        ({"servos": {"x": Servo(1, 0, 1, velocity_limit=0)}}, "must be above 0"),
        (OWN, "needs one actuator on 'x', which has 0"),
        ({"velocity_limits": {"y": 1}}, "Unknown joint 'y'"),
    ],
)
def test_a_limit_that_cannot_apply_is_refused(model, message):
    with pytest.raises(UserError, match=f"entity 'cart': .*{message}"):
        cart(**model)


def test_a_backend_without_the_curve_refuses_it(monkeypatch):
    monkeypatch.setattr(MujocoBackend, "limit_speeds", Backend.limit_speeds)
    with pytest.raises(UserError, match="cannot simulate a motor's velocity limit"):
        cart(servos={"x": Servo(1, 0, 1, velocity_limit=1)})
