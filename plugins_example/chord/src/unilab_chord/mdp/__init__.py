"""The terms of the task, which `task.py` puts together.

Terms share state through the objects that their annotations ask for: `SceneParts` for the
simulation, `ClipPlayback` for the reference, and `OffsetAction` for the policy's last action.
"""
