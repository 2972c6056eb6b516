"""Training many variants of a config, each in its own run folder."""
