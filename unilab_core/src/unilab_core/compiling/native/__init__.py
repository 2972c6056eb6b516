"""Plays a tape on the CPU. On small tensors a torch operation costs far more than its loop."""
