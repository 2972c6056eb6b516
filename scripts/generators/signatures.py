"""Declarations as a reader wants them, from the source's own text."""

import griffe
from griffe import ParameterKind

LONGEST_VALUE = 100
STARS = {ParameterKind.var_positional: "*", ParameterKind.var_keyword: "**"}


def declaration(name: str, member: griffe.Object) -> str:
    """As in `rotate(quat: Tensor, vector: Tensor) -> Tensor`, or `delay: int = 0`."""
    if member.is_function:
        returns = f" -> {member.returns}" if member.returns else ""
        return f"{name}({parameters(member)}){returns}"
    if member.is_class:
        return f"class {name}"
    return _typed(name, member.annotation, _constant_value(member))


def parameters(function: griffe.Function) -> str:
    """Without `self` or `cls`."""
    given = list(function.parameters)
    if function.parent.is_class and "staticmethod" not in function.labels:
        given = given[1:]
    shown: list[str] = []
    previous = None
    for parameter in given:
        kind = parameter.kind
        if previous is ParameterKind.positional_only and kind is not previous:
            shown.append("/")
        starts_keywords = kind is ParameterKind.keyword_only and kind is not previous
        if starts_keywords and previous is not ParameterKind.var_positional:
            shown.append("*")
        default = None if kind in STARS else parameter.default
        shown.append(_typed(STARS.get(kind, "") + parameter.name, parameter.annotation, default))
        previous = kind
    if previous is ParameterKind.positional_only:
        shown.append("/")
    return ", ".join(shown)


def _typed(name: str, annotation: object, value: object) -> str:
    annotated = name if annotation is None else f"{name}: {annotation}"
    return annotated if value is None else f"{annotated} = {value}"


def _constant_value(attribute: griffe.Attribute) -> str | None:
    """None for what `__init__` computes, and for defaults that the class's signature shows."""
    if attribute.value is None:
        return None
    if attribute.parent.is_class:
        if "dataclass" in attribute.parent.labels or "class-attribute" not in attribute.labels:
            return None
        init = attribute.parent.members.get("__init__")
        if init and init.lineno <= attribute.lineno <= init.endlineno:
            return None
    value = attribute.value
    if isinstance(value, griffe.ExprCall) and value.canonical_path == "pydantic.Field":
        keywords = (given for given in value.arguments if isinstance(given, griffe.ExprKeyword))
        return next((str(given.value) for given in keywords if given.name == "default"), None)
    return str(value) if len(str(value)) <= LONGEST_VALUE else None
