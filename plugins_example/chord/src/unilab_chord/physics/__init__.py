"""Contact mechanics: what collides, the forces that hold an object, and wrench cones."""
