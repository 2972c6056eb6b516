"""The only code that writes into a run's folder, and what reads it back."""
