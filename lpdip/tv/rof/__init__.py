"""The fused solver of `‖u − f‖² + α TV_p(u)`, whose duality gap proves each result.

A whole iteration is one kernel of `kernels.tv`, and a batch holds many problems.

References
----------
Rudin, Osher and Fatemi, "Nonlinear total variation based noise removal algorithms", Physica D 60
(1992). The model, at p = 2, is known by their initials.
"""
