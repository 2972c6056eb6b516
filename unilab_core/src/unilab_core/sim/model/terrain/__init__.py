"""Generated ground: its description, its tiles and its model."""
