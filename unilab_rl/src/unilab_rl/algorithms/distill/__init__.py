"""Distillation by DAgger (Ross et al., 2011)."""
