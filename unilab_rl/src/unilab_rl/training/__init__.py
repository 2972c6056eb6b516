"""A training run from start to stop. Begin reading at `loop`."""
