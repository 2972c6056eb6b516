"""Newton's MuJoCo solver on Warp. Imported only when `env.backend=newton`."""

from importlib import import_module

import warp

# Gradients are never taken, and their code would be most of what Newton's kernels compile. A Warp
# module reads the setting as it is defined, so a program's own keep theirs.
_with_gradients, warp.config.enable_backward = warp.config.enable_backward, False
try:
    import_module(f"{__name__}.backend")
finally:
    warp.config.enable_backward = _with_gradients
