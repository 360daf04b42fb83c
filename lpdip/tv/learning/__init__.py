"""Finding the alpha and p that give the least error, with or without clean images.

`learn` is the public call, and `automatic` the quicker choice that a denoiser makes for itself.
Both run a `search` over an `assessment` of some `risk`. `certificate` proves a fit near the best.

References
----------
Liu and Schönlieb, "Learning optimal orders of the underlying Euclidean norm in total variation
image denoising". Numbered equations and theorems in this package are theirs.
"""
