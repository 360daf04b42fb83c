"""Fitting the noise model to what the network found in a plane's cells.

Each cell gives equations for its variance, the size of a photon, and each colour's fraction of the
quiet band. Gauss-Newton finds the most probable parameters under Cauchy's loss, which ignores a
stray cell. The network's odds say which parts the model has. Where they are close, the marginal
likelihood helps to decide.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lpdip.sensor.clipping import height_before_clipping
from lpdip.sensor.estimation.blocks import quantiles
from lpdip.sensor.estimation.cells import Cells, log_photon
from lpdip.sensor.estimation.shading_terms import Term
from lpdip.sensor.shading import stretch

# The weights of the three kinds of equation. They are low, as the cells' errors are correlated.
LOSS_WEIGHTS = np.array([2, 0.5, 1])
# The priors' standard deviations, in natural logarithms.
LEVEL_PRIOR = 3.0  # Of the read variance and of the gain, which are all but unknown.
BALANCE_PRIOR = 0.25  # Of a colour's white balance, which scales all its noise.
READ_PRIOR = 0.15  # Of a colour's read variance, beyond that.
PARSIMONY = 2.0  # The log odds that a part needs. One that is in doubt changes the variance little.
DECISIVE = 3.0  # Log odds beyond which the network alone decides on a part of the model.
OFFSET_ODDS = -2.0  # The log odds that black is not where it is said to be.
MOST_STEPS = 16
SETTLED = 0.01  # The iteration ends when a step promises less of a fall in χ².
DIFFERENCE = 1e-5  # The step of the finite differences, in the priors' standard deviations.


class Given(NamedTuple):
    """What is known of one plane, in the units of its cells."""

    sigma: np.ndarray | None  # (colours,)
    gain: np.ndarray | None
    offset: np.ndarray
    is_offset_known: bool  # or else it is only the likeliest
    shading: np.ndarray | None  # (cells, colours or 1)
    floor: float  # where the readings were clipped


class Fitted(NamedTuple):
    sigma: np.ndarray  # (colours,)
    gain: np.ndarray
    offset: np.ndarray
    shading: np.ndarray | None  # (rows, columns)


def fit_noise(cells: Cells, given: Given, terms: dict[str, Callable[[], list[Term]]]) -> Fitted:
    """The noise, in the units of the cells. `terms` are those that its shading may have."""
    facts = cells.judged.odds
    odds = {name: getattr(facts, name) for name in terms}
    if given.gain is None:
        # Where a tone curve cannot be mapped, as in a stack, a gain is the nearest thing to one.
        odds["gain"] = max(facts.gain, -np.inf if "tone" in terms else facts.tone)
    # A false smooth shading is harmless, and a missed one leaves noisy corners. So the network's
    # word is enough for that part. The others must earn their place.
    others = [name for name in odds if name != "place"]
    odds |= {name: odds[name] - PARSIMONY for name in others}
    in_doubt = [name for name in others if abs(odds[name]) < DECISIVE]
    if cells.levels.shape[1] > 1:  # The network cannot see whether cells agree on the colours.
        odds["colours"] = facts.colours
        in_doubt.append("colours")
    terms = {name: functools.cache(make) for name, make in terms.items()}

    def tried(parts: set[str]) -> tuple[float, set[str], Callable[[], Fitted]]:
        shading = [term for name in terms if name in parts for term in terms[name]()]
        cost, result = _fit(cells, given, parts, shading)
        return cost - 2 * sum(odds.get(name, OFFSET_ODDS) for name in parts), parts, result

    best = tried({name for name in odds if odds[name] > 0})
    for name in [*in_doubt, "offset"]:
        has_gain = "gain" in best[1] or (given.gain is not None and given.gain.any())
        if name != "offset" or (has_gain and not given.is_offset_known):
            best = min(best, tried(best[1] ^ {name}), key=lambda trial: trial[0])
    return best[2]()


def _fit(
    cells: Cells, given: Given, parts: set[str], terms: Sequence[Term]
) -> tuple[float, Callable[[], Fitted]]:
    """The χ² against the model with these parts, and a function that gives the model."""
    found, levels = cells.judged, cells.levels - given.offset
    colours, known = levels.shape[1], np.ones((1, 1)) if given.shading is None else given.shading
    mixing = cells.mixing / cells.mixing.sum(axis=(1, 2), keepdims=True)
    even = mixing.sum(axis=2)  # Each colour's fraction of the quiet band, under even noise.
    columns = np.hstack([levels[:, :0], *(term.columns for term in terms)])
    centre = columns.mean(axis=0)
    columns = columns - centre

    # The priors' means, and the matrix from standard normal unknowns to the departures from them:
    # the log read variances, the log gains, and the offset.
    typical, lowest = quantiles(found.variance / known.mean(axis=1) ** 2, 0.5, 0.1)
    black = levels.min() * ("offset" in parts)
    span = max(quantiles(levels.mean(axis=1), 0.5)[0] - black, 0) + np.sqrt(typical)
    usual_gain = typical / span * ("gain" in parts) if given.gain is None else given.gain
    usual_read = lowest / 4 if np.any(usual_gain) else typical
    usual_read = usual_read if given.sigma is None else given.sigma**2
    is_free = np.array([[given.sigma is None], [given.gain is None and "gain" in parts]])
    factors = [np.kron(LEVEL_PRIOR * np.eye(2) * is_free, np.ones((colours, 1)))]
    if "colours" in parts:
        of_colour = np.array([[2 * BALANCE_PRIOR, READ_PRIOR], [BALANCE_PRIOR, 0]]) * is_free
        factors.append(np.kron(of_colour, np.eye(colours)))
    prior = np.hstack(factors).T
    first = len(prior) + 1  # The first of the shading's coefficients, after the offset.

    def parameters(unknowns: np.ndarray) -> tuple[np.ndarray, ...]:
        scales = np.exp(unknowns[..., : len(prior)] @ prior)
        offset = black + span * ("offset" in parts) * unknowns[..., len(prior) : first]
        return usual_read * scales[..., :colours], usual_gain * scales[..., colours:], offset

    noisy = np.minimum(found.variance / cells.energy, 1)[:, None]  # Noise's part of the quiet band.
    measured = fractions(cells.quiet) - (1 - noisy) * fractions(mixing @ cells.contrast**2)
    colour_error = found.colour_error[:, None] * np.sqrt(even + 1e-9)
    # Only white noise shows the size of a photon in its moments.
    has_photon = given.gain is None and found.odds.coloured < 0 and "tone" not in parts
    weights = LOSS_WEIGHTS * (1, has_photon, colours > 1)
    weights = np.tile(weights.repeat((1, 1, colours)), len(levels))

    def residuals(unknowns: np.ndarray) -> np.ndarray:
        """(trials, equations), in the widths of Cauchy's loss, from (trials, unknowns)."""
        read, gain, offset = parameters(unknowns[:, None])
        shading = known * np.exp(unknowns[:, first:] @ columns.T)[..., None]
        signal = levels - offset
        if given.floor > -np.inf:  # Or else the read noise that it lifts would pass for light.
            height, lifted = cells.levels - given.floor, (shading * np.sqrt(read), shading * gain)
            signal = signal + height_before_clipping(height, *lifted) - height
        each = shading * (shading * read + gain * np.maximum(signal, 0)) + 1e-30
        variance, gain = (each * even).sum(axis=2), (shading * gain * even).sum(axis=2)
        quiet = (mixing @ each.transpose(1, 2, 0)).transpose(2, 0, 1) / variance[..., None]
        rows = [
            np.log(variance / found.variance) / (2 * found.error),
            (log_photon(gain, variance) - found.photon) / (2 * found.photon_error),
            (noisy * quiet - measured) / colour_error,
        ]
        return np.dstack(rows).reshape(len(unknowns), -1)

    cost, unknowns = _minimise(residuals, weights, first + len(centre))

    def result() -> Fitted:
        read, gain, offset = parameters(unknowns)
        # Methods take the offset for black, so no part of the scene may lie far below it.
        is_scene = found.error < 2 * quantiles(found.error, 0.5)
        excess = offset - (levels.min(axis=1) + np.sqrt(found.variance))[is_scene].min()
        if "offset" in parts and given.sigma is None and excess > 0:
            offset, read = offset - excess, np.maximum(read - gain * excess, read / 4)
        shading = None
        if terms:
            ends = np.cumsum([term.columns.shape[1] for term in terms])
            pairs = zip(terms, np.split(unknowns[first:], ends), strict=False)
            logs = on_one_grid([term.render(coefficients) for term, coefficients in pairs])
            shading = np.exp(logs.sum(axis=2) - centre @ unknowns[first:])
        return Fitted(np.sqrt(read), gain, given.offset + offset, shading)

    return cost, result


def _minimise(
    residuals: Callable[[np.ndarray], np.ndarray], weights: np.ndarray, count: int
) -> tuple[float, np.ndarray]:
    """Minimise `Σ weights log(1 + residuals(z)²) + ‖z‖²` by reweighted Gauss-Newton.

    Return the minimum plus the log determinant of the Hessian, which is twice the negative log
    marginal likelihood by Laplace's approximation, and the minimiser `z`.
    """
    identity, least, determinant = np.eye(count), np.inf, 0.0
    best = step = np.zeros(count)
    trials = np.vstack([best, DIFFERENCE * identity])
    for _ in range(MOST_STEPS):
        unknowns = best - step
        values = residuals(unknowns + trials)
        cost = weights @ np.log1p(values[0] ** 2) + unknowns @ unknowns
        if not cost < least:
            step = step / 2
            continue
        best, least, jacobian = unknowns, cost, (values[1:] - values[0]) / DIFFERENCE
        weighted = jacobian * (weights / (1 + values[0] ** 2))
        hessian, gradient = weighted @ jacobian.T + identity, weighted @ values[0] + unknowns
        step, determinant = np.linalg.solve(hessian, gradient), np.linalg.slogdet(hessian)[1]
        if step @ gradient < SETTLED:
            break
        step /= max(2 * abs(step).max(), 1)  # The model is nearly linear over half a deviation.
    return least + determinant, best


def on_one_grid(maps: Sequence[np.ndarray]) -> np.ndarray:
    """(rows, columns, maps): 2-D maps of one frame, at the finest of their resolutions."""
    shape = np.max([each.shape for each in maps], axis=0)
    return np.dstack([np.broadcast_to(stretch(m[..., None], shape), (*shape, 1)) for m in maps])


def fractions(values: np.ndarray) -> np.ndarray:
    """Each colour's fraction of the sum, in (cells, colours)."""
    return values / values.sum(axis=1, keepdims=True)
