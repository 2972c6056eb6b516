"""Hands, objects and supports are what their files say, or the difference is told."""

import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from chord.conftest import CLAW, CLAW_SPEC
from core.models import differences, write, write_assets, write_box
from support import close
from unilab_chord.hands.models import HandModel
from unilab_chord.hands.rig import Rig
from unilab_chord.recordings.objects import read_urdf
from unilab_chord.recordings.usd import read_supports
from unilab_core import UserError


def rig_of(name):
    return Rig(HandModel.find(name), ("right", "left")).mjspec.compile()


def write_claw(top="", inside="", claw=CLAW):
    model = claw.replace("<worldbody>", f"{top}<worldbody>")
    write("mine/claw.xml", model.replace("<freejoint/>", f"<freejoint/>{inside}"))
    return write("mine/hand.yaml", CLAW_SPEC)


def test_every_file_of_a_hand_travels_and_its_numbers_stay_exact():
    spec = write_claw(*write_assets("mine", "palm"))
    expected = rig_of(spec)
    assert (expected.nmesh, expected.ntex, expected.nhfield) == (6, 6, 2)
    HandModel.find(spec).copy_to(Path("copy"))
    shutil.rmtree("mine")
    assert differences(rig_of(Path("copy").rename("moved")), expected) == []


@pytest.mark.filterwarnings("ignore:compiler attribute 'settotalmass'")
def test_a_hands_total_mass_holds_and_its_tendon_is_kept(capsys):
    top = """<compiler settotalmass="2"/><option cone="elliptic"/>
    <tendon><fixed name="t"><joint joint="right_a_1" coef="1"/></fixed></tendon>"""
    spec = write_claw(top, claw=CLAW.replace('name="', 'name="right_'))
    model = Rig(HandModel.find(spec), ("right",)).mjspec.compile()
    assert model.body("right_palm").subtreemass[0] == pytest.approx(2)
    assert "<option>: cone" in capsys.readouterr().err
    assert model.wrap_objid.tolist() == [model.joint("right_a_1").id]


def test_the_wrist_and_the_drives_take_nothing_from_a_hands_defaults():
    joint = '<joint limited="true" range="-9 9" stiffness="5" pos="0 0 .01"/>'
    model = rig_of(write_claw(f'<compiler autolimits="false"/><default>{joint}</default>'))
    wrist, finger = model.joint("right_wrist_ball"), model.joint("right_a_1")
    close([*wrist.limited, *wrist.stiffness, *wrist.pos], 0)
    assert finger.stiffness[0] == 5
    assert model.jnt_actfrclimited[finger.id]


def inertial(mass, moments):
    ixx, iyy, izz = moments
    return f"""<inertial><mass value="{mass}"/><origin rpy=".1 .2 .3"/>
    <inertia ixx="{ixx}" iyy="{iyy}" izz="{izz}" ixy="0" ixz="0" iyz="0"/></inertial>"""


VALID = inertial(0.1, (1e-5, 2e-5, 2.5e-5))
IMPOSSIBLE = inertial(0.1, (1e-5, 1e-5, 1e-4))


@pytest.mark.parametrize(
    ("palm", "tip"),
    [(VALID, IMPOSSIBLE), (VALID, inertial(0.1, (0, 0, -1e-6))), (VALID, ""), ("", VALID)],
    ids=["unbalanced", "negative", "massless finger", "massless palm"],
)
def test_a_urdf_hands_bad_inertia_is_repaired_with_a_notice(palm, tip, capsys):
    write(
        "hand.urdf",
        f"""<robot name="h"><link name="palm">{palm}</link><link name="tip">{tip}</link>
        <joint name="j" type="revolute"><parent link="palm"/><child link="tip"/>
        <limit lower="0" upper="1"/></joint></robot>""",
    )
    names = "palm: palm, joints: [j], fingertips: {tip: [0, 0, 0]}, contact_links: [tip]"
    spec = write("hand.yaml", f"{{right: hand.urdf, left: hand.urdf, {names}}}")
    model = rig_of(spec)
    assert capsys.readouterr().err.count("hand.urdf: MuJoCo refuses it") == 1
    valid = model.body("right_palm" if palm else "right_tip")
    close([*valid.mass, *sorted(1e5 * valid.inertia)], [0.1, 1, 2, 2.5])
    HandModel.find(spec).copy_to(Path("copy"))
    assert differences(rig_of("copy"), model) == []


@pytest.mark.parametrize("way", ["spec", "linked spec", "linked model", "include", "search"])
def test_a_hand_in_a_run_reads_nothing_outside(way):
    own = write_claw().absolute()
    write("assets/run/task_files.json", "{}")
    hands = Path("assets/run/task_files/hands")
    HandModel.find(own).copy_to(hands)
    spec, model = hands / "hand.yaml", hands / "right/hand.xml"
    if way == "spec":
        write(spec, CLAW_SPEC.replace("claw.xml", str(own.with_name("claw.xml"))))
    elif way.startswith("linked"):
        link, target = (spec, own) if way == "linked spec" else (model, own.with_name("claw.xml"))
        link.unlink()
        link.symlink_to(target)
    elif way == "include":
        write(model, f'<mujoco><include file="{own.with_name("claw.xml")}"/></mujoco>')
    else:
        write_box("assets/part.stl", 1, 1, 1)
        mesh = '<asset><mesh file="/gone/assets/part.stl"/></asset>'
        write(model, CLAW.replace("<worldbody>", f"{mesh}<worldbody>"))
    with pytest.raises(UserError, match="leads outside"):
        rig_of(hands)


def write_object(compiler, inertia):
    write_box("shapes/box.stl", 0.04, 0.05, 0.06)
    return write(
        "thing.urdf",
        f"""<robot name="o"><mujoco><compiler fusestatic="false" meshdir="shapes" {compiler}/>
        </mujoco><link name="a">{inertia}<collision><geometry><mesh filename="box.stl"/>
        </geometry></collision></link></robot>""",
    )


@pytest.mark.filterwarnings("ignore:compiler attribute 'settotalmass'")
@pytest.mark.parametrize(
    ("compiler", "inertia"),
    [
        ('balanceinertia="true"', IMPOSSIBLE),
        ('balanceinertia="true"', VALID),
        ('boundmass=".5" boundinertia="2.2e-5"', VALID),
        ('settotalmass="3"', VALID),
        ('inertiafromgeom="true"', VALID),
    ],
    ids=lambda text: text[:9],
)
def test_an_objects_compiler_settings_hold(compiler, inertia):
    urdf = write_object(compiler, inertia)
    body, (link,) = mujoco.MjModel.from_xml_path(str(urdf)).body("a"), read_urdf(urdf)[0]
    axes = Rotation.from_quat(body.iquat, scalar_first=True).as_matrix()
    assert link.mass == pytest.approx(body.mass[0])
    close(link.inertia, axes @ np.diag(body.inertia) @ axes.T, 1e-9)


def test_an_objects_impossible_inertia_is_repaired_with_a_notice(capsys):
    (link,), _ = read_urdf(write_object("", IMPOSSIBLE))
    close(np.linalg.eigvalsh(link.inertia), [1e-5, 1e-5, 2e-5], 1e-10)
    assert "thing.urdf" in capsys.readouterr().err


def cube(size=1, at=(0, 0, 0), scale=(1, 1, 1), kind="Cube"):
    return f"""def {kind} "table" {{
    double size = {size}
    double3 xformOp:translate = {at}
    double3 xformOp:scale = {scale}
    uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:scale"]
}}"""


def usd(name, body, *metadata):
    return write(name, "\n".join(["#usda 1.0", "(", *metadata, ")", body]))


def box_of(support):
    """Its centre, and its extent along the world's axes."""
    turn = Rotation.from_quat(support.quat, scalar_first=True).as_matrix()
    return [*support.pos, *2 * np.abs(turn) @ support.half_size]


@pytest.mark.parametrize(
    ("body", "metadata"),
    [
        (cube(50, (10, 20, 30), (1, 2, 3)), "metersPerUnit = 0.01"),
        (cube(0.5, (0.1, 0.3, -0.2), (1, 3, 2)), 'upAxis = "Y"'),
        (cube(0.5, (0.1, 0.2, 0.3), (1, -2, 3)), ""),
        ("", "subLayers = [@./parts/table.usda@]"),
        ('def "a" (references = @parts/table.usda@</table>) {}', ""),
        ('def "a" (instanceable = true; references = @parts/room.usda@</room>) {}', ""),
    ],
    ids=["centimetres", "y up", "mirror", "sublayer", "reference", "instance"],
)
def test_supports_are_as_usd_specifies(body, metadata):
    table = cube(0.5, (0.1, 0.2, 0.3), (1, 2, 3))
    usd("stage/parts/table.usda", table)
    usd("stage/parts/room.usda", f'def Xform "room" {{\n{table}\n}}')
    path = usd("stage/support.usda", body, metadata)
    for prefix in (b"", b"\xef\xbb\xbf"):
        (support,) = read_supports(write(path, prefix + path.read_bytes()))
        close(box_of(support), [0.1, 0.2, 0.3, 0.5, 1, 1.5])


@pytest.mark.parametrize(
    ("body", "metadata", "message"),
    [
        ("", "subLayers = [@gone.usda@]", "gone.usda"),
        (cube(scale=(1, 0, 1)), "", "size above 0"),
        (cube(scale=(1, 2, 1), kind="Cylinder"), "", "no longer a round cylinder"),
        (cube(), 'upAxis = "X"', "upAxis"),
    ],
)
def test_a_support_that_cannot_be_kept_is_refused(body, metadata, message):
    path = usd("support.usda", body, metadata)
    with pytest.raises(UserError, match=rf"support\.usda.*{message}") as first:
        read_supports(path)
    with pytest.raises(UserError) as second:
        read_supports(path)
    assert str(first.value) == str(second.value)
