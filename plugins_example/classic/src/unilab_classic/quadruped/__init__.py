"""A four-legged robot that follows velocity commands."""
