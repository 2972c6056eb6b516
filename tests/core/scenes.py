"""Small scenes whose motion can be worked out by hand."""

from unilab_core import EnvCfg, ManagerEnvCfg, ManagerRLEnv, mdp
from unilab_core.managers import ActionTerm, ObservationGroup, ObservationTerm
from unilab_core.sim import ContactSensorCfg, EntityCfg, SceneCfg, Servo, SimCfg

GANTRY = """
<mujoco><default><geom contype="0" conaffinity="0"/></default><worldbody>
  <body name="bridge" gravcomp="1"><joint name="x" type="slide" axis="1 0 0"/>
    <geom size=".1" mass="1"/>
    <body name="trolley" gravcomp="1"><joint name="y" type="slide" axis="0 1 0"/>
      <geom size=".1" mass="1"/>
</body></body></worldbody></mujoco>"""
BALL = """
<mujoco><worldbody><body name="ball" pos="0 0 .1">
  <freejoint/><geom name="ball" size=".1" mass="1" priority="1"/>
</body></worldbody></mujoco>"""
GROUND = '<mujoco><worldbody><geom type="plane" size="0 0 1"/></worldbody></mujoco>'
ROBOT, TOY = {"entity": "gantry"}, {"entity": "ball"}


def config(servo=None, **changes):
    """A gantry of two 1 kg slides, and a 1 kg ball on the ground. A step is 4 × 5 ms."""
    entities = {
        "ground": EntityCfg(GROUND),
        "gantry": EntityCfg(GANTRY, joint_pos={"y": 0.5}, servos={"*": servo} if servo else {}),
        "ball": EntityCfg(BALL),
    }
    sensors = {
        "touch": ContactSensorCfg("ball"),
        "brief": ContactSensorCfg("ball", accumulate=True),
    }
    defaults = {
        "actions": {"push": ActionTerm(mdp.JointEffortAction, {**ROBOT, "scale": 10.0})},
        "observations": observing(pos=ObservationTerm(mdp.joint_pos, ROBOT)),
    }
    scene = SceneCfg(entities, sensors)
    return ManagerEnvCfg(scene=scene, sim=SimCfg(dt=0.005), substeps=4, **defaults | changes)


def observing(**terms):
    return {"actor": ObservationGroup(terms)}


def started(cfg, seed=0, env_class=ManagerRLEnv, **settings):
    env = env_class(cfg, EnvCfg(**{"num_envs": 3, "threads": 1, **settings}), seed)
    env.reset()
    return env


STIFF = Servo(kp=2000, kd=130)
