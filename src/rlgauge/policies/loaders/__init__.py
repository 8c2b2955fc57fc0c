"""One loader for each kind of source. `registry.py` lists them."""
