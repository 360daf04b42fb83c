"""The cases of bench/speed/everything.py. Each module here lists its own in `CASES`."""
