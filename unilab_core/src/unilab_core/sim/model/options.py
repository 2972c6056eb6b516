"""MuJoCo's `<option>` element, as the plain values that `SimCfg` holds."""

from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

_CHOICES = {
    "integrator": mujoco.mjtIntegrator,
    "cone": mujoco.mjtCone,
    "solver": mujoco.mjtSolver,
    "jacobian": mujoco.mjtJacobian,
    "fricmix": mujoco.mjtFricMix,
    "solmix": mujoco.mjtSolMix,
}
_SETTING_NAMES = {
    "timestep": "dt",
    "disableflags": "disable",
    "enableflags": "enable",
    "disableactuator": "actuatorgroupdisable",
}
_ATTRIBUTES = {
    _SETTING_NAMES.get(attribute, attribute): attribute
    for attribute in dir(mujoco.MjOption)
    if not attribute.startswith("_")
}
"""Each setting's attribute in `MjOption`."""


def _words(enumeration: Any) -> dict[str, int]:
    """MJCF's word for each member, such as `rk4` for `mjINT_RK4`. Counts have no underscore."""
    members = enumeration.__members__.items()
    return {name.partition("_")[2].lower(): int(value) for name, value in members if "_" in name}


BITS: dict[str, Mapping[Any, int]] = {
    "disable": _words(mujoco.mjtDisableBit),
    "enable": _words(mujoco.mjtEnableBit),
    "actuatorgroupdisable": {group: 1 << group for group in range(31)},
}
"""For each setting that lists members, the bit of each."""


def read_option(option: mujoco.MjOption) -> dict[str, Any]:
    settings = {}
    for name, attribute in _ATTRIBUTES.items():
        value = getattr(option, attribute)
        if name in _CHOICES:
            value = next(word for word, code in _words(_CHOICES[name]).items() if code == value)
        elif name in BITS:
            value = tuple(member for member, bit in BITS[name].items() if value & bit)
        elif isinstance(value, np.ndarray):
            value = tuple(value.tolist())
        settings[name] = value
    return settings


def write_option(option: mujoco.MjOption, settings: Mapping[str, Any]) -> None:
    """Settings that are not MuJoCo's are passed over."""
    for name in _ATTRIBUTES.keys() & settings.keys():
        value = settings[name]
        if name in _CHOICES:
            value = _words(_CHOICES[name])[value]
        elif name in BITS:
            value = sum(BITS[name][member] for member in set(value))
        setattr(option, _ATTRIBUTES[name], value)


def stated_options(model: mujoco.MjSpec) -> dict[str, Any]:
    """What the model asks for: values other than MuJoCo's defaults, and any that it spells out."""
    bare = mujoco.MjSpec()
    defaults = read_option(bare.option)
    # Only MuJoCo's writer knows which bit of `authored` stands for which attribute.
    bare.authored.option, bare.compiler.savecompiled = model.authored.option, False
    elements = ElementTree.fromstring(bare.to_xml()).iter("option")
    written = {attribute for element in elements for attribute in element.attrib}
    return {
        name: value
        for name, value in read_option(model.option).items()
        if value != defaults[name] or _ATTRIBUTES[name] in written
    }
