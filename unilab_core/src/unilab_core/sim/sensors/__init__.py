"""What a scene senses, with one module for each kind of sensor."""
