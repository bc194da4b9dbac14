"""Plain torch networks, a file each. `catalog.py` has the dictionary of them."""
