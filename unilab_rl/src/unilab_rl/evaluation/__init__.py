"""Scoring policies, and recording their episodes as plots, videos and datasets."""
