"""The Sharpa Wave hands, on floating wrists."""
