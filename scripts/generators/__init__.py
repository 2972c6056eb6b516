"""What scripts/reference.py writes, with one module for each file."""
