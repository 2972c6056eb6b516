"""A run from start to stop. `loop` is the place to begin reading."""
