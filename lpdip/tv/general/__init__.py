"""The solver of TV_p plus any convex data term, in `primal_dual`, and a file for each data term.

`pointwise` weights each sample, `mosaic` reads one colour at each pixel, and `linear` takes any
operator. `weighted` serves `denoise_tvp` with the first of them.
"""
