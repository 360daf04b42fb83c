"""Fitting a U-Net to one tile, from parts. `VDIP`, `VDIP.paper` and `DIP` are recipes of them.

code ──jitter──▶ network ──▶ result ──operator──▶ loss ◀── target ◀── readings
                               ├──▶ penalties
                               └──▶ average ──▶ image

The *code* is the network's fixed random input, and the *jitter* is noise that is added to it.

References
----------
Ulyanov, Vedaldi and Lempitsky, "Deep image prior", CVPR (2018). Park, Lee, Jeong and Yoon, "Joint
demosaicing and denoising based on a variational deep image prior neural network" (2020).
"""
