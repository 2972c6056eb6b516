"""Cart-pole swing-up, written as terms, as one class, and without rewards."""
