"""The commands. Each imports the trainer only after its arguments parse."""
