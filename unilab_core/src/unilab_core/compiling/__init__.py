"""What `env.compile` is made of. A task needs only `eager`.

A step is recorded once, as the torch operations that it makes, and then replayed without its
Python: by native loops on the CPU, and by graphs on CUDA.
"""

from unilab_core.compiling.marks import eager

__all__ = ["eager"]
