"""UniLab's browser viewer. It is used through its commands, and as `SimApp`'s renderer."""
