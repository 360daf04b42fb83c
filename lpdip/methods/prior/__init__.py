"""Fitting a U-Net to one tile, from parts. `VDIP`, `VDIP.paper` and `DIP` are recipes of them.

code ──jitter──▶ network ──▶ result ──operator──▶ loss ◀── target ◀── readings
                               ├──▶ penalties
                               └──▶ average ──▶ image
"""
