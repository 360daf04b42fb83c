"""A blur whose scene ends at the frame, so that a solver's exact answer is known."""

from lpdip.operators import Blur


class Mirrored(Blur):
    def __init__(self, kernel):
        super().__init__(kernel)
        self.overhang = ()
