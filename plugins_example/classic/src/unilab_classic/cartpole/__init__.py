"""Cart-pole swing-up, in the manager-based and the direct workflow, and for collecting data."""
