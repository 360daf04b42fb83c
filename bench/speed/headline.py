"""The calls that users make on the CPU, each beside its fastest peers, in one run.

    python -m bench.speed.headline [DATA] [--only ROW ...] [--compile]

Our calls have their default settings, and include the estimate of the noise. A peer's network is
timed alone, in the quickest of its engine's settings. `denoise_tvp` runs until it has proved its
`tol`. Its peers cannot tell, so an oracle gives each the fewest iterations that come as near.
"""

import platform
import re
from functools import partial
from pathlib import Path

import numpy as np

import lpdip
from bench import common
from bench.peers.tv import chambolle, fewest_iterations, proximal
from bench.speed import steps
from bench.speed.race import noisy, photograph, quickest, race
from lpdip.methods.pretrained.model import FEATURES
from lpdip_kernels.host import thread_count

SHAPE, SMALL, SIGMA = (512, 768), 64, 0.05
TV_SIGMA, ALPHA, TOL = 0.1, 0.2, 1e-3
ORDERS = (1.02, 1.5, 3, 40, np.inf)
AGREEMENT = 1e-3  # of the largest result, in float32


def calling(function, *arguments, **settings):
    return lambda: partial(function, *arguments, **settings, device="cpu")


def rows(job, times):
    """One for each peer of the first contender."""
    (_, ours), *peers = times.items()
    for name, theirs in peers:
        lead = theirs.seconds / ours.seconds
        yield job, 1e3 * ours.seconds, name, 1e3 * theirs.seconds, f"{lead:.3g}×"


def _layers(name, x, options, *arguments):
    from bench.peers import networks

    module = getattr(networks, name)(*arguments)
    return quickest(*networks.pytorch(module, x, compiled=options.compile))


def demosaic(options):
    raw = lpdip.mosaic(photograph(SHAPE, data=options.data), "RGGB", SIGMA, rng=0)
    crop = common.centre_crop(raw, SMALL).copy()
    peer = partial(_layers, "DeepJoint", raw[None, ..., None], options)
    whole, part = (calling(lpdip.demosaic, mosaic, "RGGB") for mosaic in (raw, crop))
    times = race({"ours": whole, "DeepJoint's layers in PyTorch": peer, "small": part})
    small, large = 1e3 * times.pop("small").seconds, 1e3 * times["ours"].seconds
    yield from rows("`demosaic`, 768×512", times)
    yield "`demosaic`, 64×64", small, "Our 768×512", large, f"1/{large / small:.0f} of it"


def denoise(options):
    colour = noisy(photograph(SHAPE, data=options.data), SIGMA)
    for kind, image in ("grey", colour[..., 1].copy()), ("colour", colour):
        x = image.reshape(1, *SHAPE, -1)
        peer = partial(_layers, "ffdnet", x, options, x.shape[3])
        contenders = {"ours": calling(lpdip.denoise, image), "FFDNet's layers in PyTorch": peer}
        yield from rows(f"`denoise`, {kind} 768×512", race(contenders))


def network(options):
    shape = 1, *SHAPE, FEATURES

    def engine(name, **settings):
        from bench.peers import networks, torch_layers

        module = torch_layers.twin(steps.pretrained("cpu"))
        x = steps.filled(np.empty(shape, np.float32), 0)
        return quickest(*getattr(networks, name)(module, x, **settings))

    contenders = {
        "ours": partial(steps.ours, steps.pretrained, shape, None),
        "OpenVINO": partial(engine, "openvino"),
        "ONNX Runtime": partial(engine, "onnx_runtime"),
        "PyTorch": partial(engine, "pytorch", compiled=options.compile),
    }
    exact = list(contenders)
    if "bf16" in _processor():
        for name in "OpenVINO", "PyTorch":
            contenders[f"{name}, bf16"] = partial(contenders[name], bfloat16=True)
    times = race(contenders)
    _check([times[name] for name in exact])
    yield from rows("Our network alone, 768×512", times)


def _check(times):
    ours, *others = (each.result for each in times)
    for theirs in others:
        np.testing.assert_allclose(theirs, ours, rtol=0, atol=AGREEMENT * abs(ours).max())


def tv(options):
    from skimage.data import camera

    image = noisy(np.float32(camera() / 255), TV_SIGMA)
    ours = partial(calling, lpdip.denoise_tvp, image, ALPHA, tol=TOL)

    def peer(solve, p):
        exact = lpdip.denoise_tvp(image, ALPHA, p, tol=TOL / 3, device="cpu")  # truly far nearer
        solve = partial(solve, image, ALPHA, p)
        return partial(solve, fewest_iterations(solve, exact, TOL))

    peers = {"scikit-image": partial(peer, chambolle, 2), "prox_tv": partial(peer, proximal, 1)}
    times = race({p: ours(p) for p in (2, 1, *ORDERS)} | peers)
    for p, name in zip((2, 1), peers, strict=True):
        yield from rows(f"`denoise_tvp`, 512×512, p = {p}", {p: times[p], name: times[name]})
    for p in ORDERS:
        general, round_ball = 1e3 * times[p].seconds, 1e3 * times[2].seconds
        cost = f"{general / round_ball:.1f} times it"
        yield f"The same, p = {p:g}".replace("inf", "∞"), general, "Our p = 2", round_ball, cost


def step(options):
    case = steps.unet(), (1, 256, 256, 32), "Adam"
    contenders = {"ours": steps.ours} | steps.PEERS
    times = race({name: partial(contender, *case) for name, contender in contenders.items()})
    _check(times.values())
    best = min((times[name] for name in steps.PEERS), key=lambda each: each.seconds)
    job = "A training step of the published U-Net, 256×256"
    yield from rows(job, {"ours": times["ours"], "PyTorch": best})


def _processor():
    about = Path("/proc/cpuinfo")
    return about.read_text() if about.exists() else f"model name: {platform.processor()}"


def main():
    parts = {part.__name__: part for part in (demosaic, denoise, network, tv, step)}
    parser = common.parser(__doc__, device=False)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--compile", action="store_true", help="try torch.compile too: slow")
    options = parser.parse_args()
    about = re.findall(r"model name\s*: (.*)", _processor())[:1]
    about += sorted(set(re.findall(r"\b(avx2|avx512f|\w*bf16|asimd)\b", _processor())))
    print(f"{', '.join(about)}; threads: {thread_count()}\n")
    print(common.table(["Call", "lpdip, ms", "Beside", "Its ms", "lpdip's lead"], []))
    for name in options.only:
        for row in parts[name](options):
            print(common.line(row, digits=1), flush=True)


if __name__ == "__main__":
    main()
