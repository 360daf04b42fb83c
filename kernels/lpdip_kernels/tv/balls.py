"""The ℓp norm of a vector, and its projection on the dual ball `|x|_q ≤ 1`.

A vector is a tuple of its components, and a `ball` is a `contract.Ball`.
"""

import math
from typing import Any

from numpy import float32

from lpdip_kernels.formulas import HALF, INFINITY, ONE, ZERO, exp2, log2
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import anywhere, inverse_root, larger, like, put, select, smaller

NEGLIGIBLE = float32(2.0**-100)  # It keeps a logarithm finite.
MIN_SLOPE = float32(2.0**-124)  # It keeps a reciprocal finite.
MAX_NEWTON_STEPS = 100


@formula
def is_closed_form(ball: Any) -> bool:
    return (ball.inverse_p == ONE) | (ball.inverse_p == HALF) | (ball.inverse_p == ZERO)


@formula
def peak_first(sizes: Any, companions: Any) -> Any:
    """Swap the largest of `sizes` to the front, and `companions` alike.

    It also returns each place's lead over the front, which is positive where they were swapped.
    """
    leads = sizes
    for k in range(1, len(sizes)):
        leads = put(leads, k, sizes[k] - sizes[0])
        companions = _swapped(companions, k, leads[k] > ZERO)
        sizes = put(put(sizes, k, smaller(sizes[0], sizes[k])), 0, larger(sizes[0], sizes[k]))
    return sizes, companions, leads


@formula
def _swapped(vector: Any, k: int, swap: Any) -> Any:
    first, other = select(swap, vector[k], vector[0]), select(swap, vector[0], vector[k])
    return put(put(vector, 0, first), k, other)


@formula
def magnitudes(vector: Any) -> Any:
    for k in range(len(vector)):
        vector = put(vector, k, abs(vector[k]))
    return vector


@formula
def lp_norm(vector: Any, ball: Any) -> Any:
    sizes = magnitudes(vector)
    sizes = peak_first(sizes, sizes)[0]
    total = like(sizes[0], ONE)
    if ball.inverse_p == ZERO:
        return sizes[0]
    for k in range(1, len(sizes)):
        ratio = larger(sizes[k] / sizes[0], ZERO)  # `larger` turns the NaN of 0 / 0 into 0.
        if ball.inverse_p == HALF:
            total += ratio * ratio
        else:
            total += ratio if ball.inverse_p == ONE else exp2(ball.p * log2(ratio))
    if ball.inverse_p == HALF:
        return sizes[0] * math.sqrt(total)
    return sizes[0] * (total if ball.inverse_p == ONE else exp2(ball.inverse_p * log2(total)))


@formula
def project_closed_form(y: Any, ball: Any) -> Any:
    """The nearest point of a ball with q = 1, 2 or ∞. At q = 2, `y`'s squares must be finite."""
    if ball.inverse_p == HALF:
        squares = y[0] * y[0]
        for k in range(1, len(y)):
            squares += y[k] * y[k]
        shrink = smaller(inverse_root(squares), ONE)
        for k in range(len(y)):
            y = put(y, k, y[k] * shrink)
    elif ball.inverse_p == ONE:
        for k in range(len(y)):
            y = put(y, k, smaller(larger(y[k], ZERO - ONE), ONE))
    else:
        y = _project_l1(y)
    return y


@formula
def _project_l1(y: Any) -> Any:
    """Soft thresholding, by the amount that makes the sizes sum to 1.

    If the `count` largest sizes survive, the peak becomes (1 + Σ (peak − size)) / count over them.
    The least of those, `top`, is the true one. Working from the peak keeps a huge one precise.
    """
    sizes = magnitudes(y)
    ordered = peak_first(sizes, sizes)[0]
    peak = ordered[0]
    top = smaller(peak, ONE)
    for j in range(1, len(y)):
        shortfall, count = ONE + (peak - ordered[j]), like(peak, ONE + ONE)
        for k in range(1, len(y)):
            if k != j:  # so that in two dimensions the divisor is a constant
                member = select(ordered[k] >= ordered[j], like(peak, ONE), ZERO)
                shortfall += member * (peak - ordered[k])
                count += member
        top = smaller(shortfall / count, top)
    for k in range(len(y)):
        size = select(top < peak, larger(top - (peak - sizes[k]), ZERO), sizes[k])
        y = put(y, k, math.copysign(size, y[k]))
    return y


@formula
def project_by_newton(y: Any, guess: Any, ball: Any, tolerance: Any) -> Any:
    """The nearest point of a ball with 1 < q < ∞, found from a `guess` at it, which may be poor.

    With the peak first and signs dropped, `y = x[0] t + (y[0] − x[0]) s`, where `x[0] t` is the
    point and `s = t**(q − 1)` the sphere's normal there, so that `t[0] = s[0] = 1`. Component by
    component, both follow from the unknowns `w = log2(t s)`, as `t = 2**(w/q)` and `s = 2**(w/p)`.
    So no exponent exceeds 1, and every iterate is on the sphere.
    Newton's method on the logarithm of that equation stops once the result is the exact projection
    of a point within `tolerance * y[0]` of y in each component.
    """
    p, q, inverse_p, inverse_q = ball
    sizes, guess, leads = peak_first(magnitudes(y), magnitudes(guess))
    peak = sizes[0]

    # Neither t nor s can pass y's own ratio, which brackets w.
    low, high, w, t, s = sizes, sizes, sizes, sizes, sizes  # only to give each tuple its type
    top, front, total = log2(peak), smaller(guess[0], ONE), like(peak, ONE)
    power = exp2(smaller(q * top, ONE))
    for k in range(1, len(y)):
        size = log2(sizes[k])
        power += exp2(smaller(q * size, ONE))
        low = put(low, k, larger(p, q) * (size - top))
        high = put(high, k, smaller(p, q) * (size - top))
        t = put(t, k, smaller(guess[k] / guess[0], ONE))
        w = put(w, k, q * log2(t[k]))
        s = put(s, k, exp2(inverse_p * w[k]))
        total += t[k] * s[k]
    outside = power > ONE  # `power` is Σ |y|**q, with each term capped lest it overflow
    if not anywhere(outside):
        return y

    allowed = select(outside, tolerance * peak, INFINITY)
    error = like(peak, INFINITY)
    for step in range(MAX_NEWTON_STEPS):
        # The Jacobian is a diagonal, less a matrix of rank one through `front`, which is x[0].
        # So by Sherman and Morrison, each unknown takes the step that it would take `alone`,
        # plus its `coupling` times one `shared` amount.
        excess, alone, coupling = larger(peak - front, ZERO), sizes, sizes
        numerator, denominator = like(peak, ZERO), total
        for k in range(1, len(y)):
            reached = larger(front * t[k] + excess * s[k], NEGLIGIBLE)
            inverse = ONE / larger(inverse_q * front * t[k] + inverse_p * excess * s[k], MIN_SLOPE)
            alone = put(alone, k, log2(sizes[k] / reached) * (reached * inverse))
            lean = t[k] - select(excess > ZERO, s[k], ZERO)  # It is ∂reached / ∂front.
            coupling = put(coupling, k, inverse_q * front * lean * inverse)
            numerator += t[k] * s[k] * alone[k]
            denominator -= t[k] * s[k] * coupling[k]
        shared, total = numerator / denominator, like(peak, ONE)
        for k in range(1, len(y)):
            moved = smaller(larger(w[k] + alone[k] + coupling[k] * shared, low[k]), high[k])
            if step >= 8 and step & 1:  # breaks the rare cycle, at p > 1000
                moved = HALF * (moved + w[k])
            moved = select(error > allowed, moved, w[k])  # so that no lane depends on another
            w = put(w, k, moved)
            t, s = put(t, k, exp2(inverse_q * moved)), put(s, k, exp2(inverse_p * moved))
            total += t[k] * s[k]
        front = exp2((ZERO - inverse_q) * log2(total))  # puts x back on the sphere
        excess, error = larger(peak - front, ZERO), like(peak, ZERO)
        for k in range(1, len(y)):
            error = larger(abs(front * t[k] + excess * s[k] - sizes[k]), error)
        if not anywhere(error > allowed):
            break

    # Undo the swaps and restore the signs. Points inside the ball stay where they were.
    x = put(sizes, 0, select(outside, smaller(front, peak), peak))
    for k in range(1, len(y)):
        x = put(x, k, select(outside, smaller(front * t[k], sizes[k]), sizes[k]))
    for k in range(len(y) - 1, 0, -1):
        x = _swapped(x, k, leads[k] > ZERO)
    for k in range(len(y)):
        y = put(y, k, math.copysign(x[k], y[k]))
    return y


@formula
def project(y: Any, guess: Any, ball: Any, tolerance: Any) -> Any:
    if is_closed_form(ball):
        return project_closed_form(y, ball)
    return project_by_newton(y, guess, ball, tolerance)
