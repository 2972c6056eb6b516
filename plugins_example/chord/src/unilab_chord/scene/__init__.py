"""The scene without its robot: objects, their recorded motion, and their mechanics."""
