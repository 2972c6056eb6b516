"""The built-in algorithms. Each meets the contract that a plugin's does."""
