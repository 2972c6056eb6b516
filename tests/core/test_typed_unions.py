from typing import Literal, NamedTuple

from unilab_core import Config
from unilab_core.config import merge


class Ball(Config):
    kind: Literal["ball"]
    size: float


class Mesh(Config):
    kind: Literal["mesh"]
    size: str


class Label(NamedTuple):
    text: str
    copies: int


class Prop(Config):
    shape: Ball | Mesh
    label: Label


def test_text_stays_text_in_a_unions_member_and_in_a_named_tuple():
    for kind, size in (("mesh", "1.10"), ("ball", 1.1)):
        prop = Prop.parse(merge([[f"shape={{kind: {kind}, size: 1.10}}", "label=[007, 007]"]]))
        assert (prop.shape.size, prop.label) == (size, ("007", 7))
