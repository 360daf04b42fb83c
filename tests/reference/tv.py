"""TV_p the slow and obvious way, in float64, with nothing from lpdip."""

import math

import numpy as np


def conjugate(p):
    return math.inf if p == 1 else 1 if p == math.inf else p / (p - 1)


def gradient(u, weights):
    edges = [np.take(u, [-1], axis) for axis in range(u.ndim)]
    return np.stack([w * np.diff(u, axis=k, append=edges[k]) for k, w in enumerate(weights)])


def divergence(field, weights):
    """For a field that is zero at the far edges."""
    return sum(w * np.diff(field[k], axis=k, prepend=0) for k, w in enumerate(weights))


def norm(field, p):
    peak = abs(field).max(axis=0).astype(float)
    return peak * np.linalg.norm(field / np.where(peak > 0, peak, 1), p, axis=0)


def project(field, p):
    """Nested bisection on `|y| = x + μ x**(q − 1)`, for x, and for the μ that gives `|x|_q = 1`."""
    q, sizes = conjugate(p), abs(field).astype(float)
    if q == math.inf:
        return field.clip(-1, 1)

    def bisect(low, high, too_high):
        for _ in range(56):
            middle = (low + high) / 2
            above = too_high(middle)
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return (low + high) / 2

    def point(log_mu):
        mu = np.exp(log_mu)
        if q == 1:
            return (sizes - mu).clip(0)
        return bisect(0, np.minimum(sizes, 1), lambda x: x + mu * x ** (q - 1) > sizes)

    log_mu = bisect(np.full(sizes.shape[1:], -40.0), 10, lambda m: norm(point(m), q) < 1)
    return np.where(norm(field, q) > 1, np.sign(field) * point(log_mu), field)


def iterate(target, u, dual, weights, p, schedule, iterations):
    inverse_tau, growth, sigma_tau, rho = schedule
    for k in range(iterations):
        tau, next_tau = 1 / (inverse_tau + k * growth), 1 / (inverse_tau + (k + 1) * growth)
        new_u = (u + tau * (target + divergence(dual, weights))) / (1 + tau)
        ahead = new_u + next_tau / tau * (new_u - u)
        new_dual = project(dual + sigma_tau / next_tau * gradient(ahead, weights), p)
        share = rho if k < iterations - 1 else 1
        u, dual = u + share * (new_u - u), dual + share * (new_dual - dual)
    return u, dual


def conic_variation(u, shape, p, weights):
    """TV_p of a flat cvxpy expression."""
    import cvxpy

    pixels = math.prod(shape)
    matrices = np.stack([gradient(e.reshape(shape), weights) for e in np.eye(pixels)], -1)
    slopes = cvxpy.vstack([matrix.reshape(pixels, pixels) @ u for matrix in matrices])
    if len(shape) == 1:  # Every norm is then the absolute value, which is solved more exactly.
        return cvxpy.norm1(slopes[0])
    return sum(cvxpy.pnorm(slopes[:, i], p) for i in range(pixels))


def conic_minimum(objective):
    import cvxpy

    tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
    return cvxpy.Problem(cvxpy.Minimize(objective)).solve(cvxpy.CLARABEL, **tight)


def minimiser(image, alpha, p, weights):
    import cvxpy

    u = cvxpy.Variable(image.size)
    conic_minimum(
        cvxpy.sum_squares(u - image.ravel()) + alpha * conic_variation(u, image.shape, p, weights)
    )
    return u.value.reshape(image.shape)
