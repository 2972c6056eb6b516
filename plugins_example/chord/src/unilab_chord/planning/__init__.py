"""Sampling-based trajectory optimisation of hand motions that carry the objects as recorded.

`cache.find_plan` is the entry point, and `planner.make_plan` shows the whole procedure. Frames are
control steps. The optimisation is chaotic, so even a change of rounding gives other plans.
"""
