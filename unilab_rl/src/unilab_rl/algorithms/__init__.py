"""The built-in algorithms, which meet the same contract as a plugin's."""
