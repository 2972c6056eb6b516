"""CHORD for UniLab: two dexterous hands repeat a recorded manipulation."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unilab_chord.retargeting.importing import write_reference
else:

    def __getattr__(name: str) -> Any:
        # Every UniLab command imports this package for its hooks, so it loads nothing until asked.
        if name == "write_reference":
            from unilab_chord.retargeting.importing import write_reference

            return write_reference
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["write_reference"]
