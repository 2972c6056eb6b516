"""Turns one recording into many varied, physically valid demonstrations."""
