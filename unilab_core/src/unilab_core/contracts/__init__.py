"""What crosses a boundary between UniLab's parts, or between UniLab and a plugin.

These modules import nothing of UniLab's but `errors` and one another, not even for typing. This
file imports none of them, so that those which need no torch load without it.
"""
