"""Robot hands: their models, specs and motors, and the wrists or arms that carry them."""
