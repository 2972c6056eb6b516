"""The terms of the task."""
