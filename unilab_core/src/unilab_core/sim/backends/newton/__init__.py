"""Newton's MuJoCo solver on Warp. It is imported only when `env.backend=newton`."""

from importlib import import_module

import warp

# Gradients are never taken, and would be most of what Newton's kernels compile. A Warp module
# reads this setting when it is defined, so restoring it leaves a program's own modules alone.
_enable_backward, warp.config.enable_backward = warp.config.enable_backward, False
try:
    import_module(f"{__name__}.backend")
finally:
    warp.config.enable_backward = _enable_backward
