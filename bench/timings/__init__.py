"""The cases of bench/everything.py. Each module here lists its own in `CASES`."""
