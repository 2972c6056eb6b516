"""References: a recorded motion, its object and what the object stands on."""
