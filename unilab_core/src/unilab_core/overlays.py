"""What a task asks a viewer to draw over its scene. Tensors have worlds first."""

from unilab_core.contracts.overlays import Arrows, Ghost, Overlay, Points

__all__ = ["Arrows", "Ghost", "Overlay", "Points"]
