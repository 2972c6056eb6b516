"""The humanoid and the motion that need no files."""
