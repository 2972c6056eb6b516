"""From files and configs to one compiled MuJoCo model, and what can be read from it."""
