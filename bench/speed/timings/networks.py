"""Training steps and forward passes of `lpdip.nn`, and `lpdip.training.train`, beside PyTorch.

A step is the forward pass, the gradient of the squared error, the backward pass and the optimiser.
Both sides work in float32 on the same layers and first weights, and cpu_step.py checks that
their results agree. PyTorch runs eagerly, with fused Adam, in each of its memory formats. Its
allocator is told to keep freed memory, which saves up to a quarter of its time, at some memory.
"""

import ctypes
from functools import partial

import numpy as np

from bench.speed.timings.case import Case, photograph
from lpdip import nn

RATE = 1e-4
TRAINING_STEPS, PATCH = 25, 64
TRIM_THRESHOLD, MMAP_MAX = -1, -4  # of glibc's mallopt


def unet(**settings):
    return partial(nn.UNet, **settings, rng=0)


def pretrained(device):
    from lpdip.training import Design

    return Design().network(device)


def own_layers(device):
    body = nn.Sequential(
        *(nn.Conv(3, 13), nn.Bias(13), nn.LeakyReLU()),
        *(nn.Conv(13, 100, 3, "down"), nn.BatchNorm(100), nn.LeakyReLU()),
        nn.Residual(nn.Conv(100, 100), nn.BatchNorm(100), nn.LeakyReLU(), nn.Conv(100, 100, 1)),
        *(nn.Conv(100, 20, 1), nn.LeakyReLU(), nn.Upsample()),
    )
    return nn.Network(body, nn.Head(nn.Conv(20, 3)), 2, 0, device)


def _filled(array, seed):
    np.random.default_rng(seed).random(dtype=np.float32, out=array)
    return array


def our_launches(build, shape, optimiser, device="cpu"):
    """The plan, with its input filled in, and the launches of a step."""
    from bench.speed.timings import squared_error

    network = build(device=device)
    plan = network.plan(shape, training=optimiser is not None)
    _filled(plan.input, 0)
    if optimiser is None:
        return network, plan, [plan.forward]
    target = _filled(np.empty_like(plan.output), 1)
    arrays = plan.output_gradient, plan.output, target
    error = network.kernels.each(squared_error.gradient, target.size, *arrays, 2 / target.size)
    update = nn.Adam(network, RATE).launch if optimiser == "Adam" else nn.Muon(network, RATE).step
    return network, plan, [plan.forward, error, plan.backward, update]


def ours(build, shape, optimiser):
    network, plan, launches = our_launches(build, shape, optimiser)
    graph = network.kernels.graph(launches)
    return lambda: graph() or plan.output


def keep_freed_memory():
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(MMAP_MAX, 0)
    mallopt(TRIM_THRESHOLD, 2**31 - 1)


def pytorch(layout, build, shape, optimiser, compiled=False, frugal=False):
    import torch

    from bench.peers import torch_layers
    from bench.peers.torch_unet import TorchUNet

    if not frugal:
        keep_freed_memory()
    torch.set_flush_denormal(True)
    torch.set_grad_enabled(optimiser is not None)
    network, layout = build(device="cpu"), getattr(torch, layout)
    if isinstance(network, nn.UNet):
        settings = {name: value for name, value in build.keywords.items() if name != "rng"}
        model = TorchUNet(**settings).load(network)
    else:
        model = torch_layers.twin(network)
    model.to(memory_format=layout)
    batch, height, width, _ = shape
    rows, columns = (-(-length // network.multiple) * network.multiple for length in shape[1:3])
    outputs = network.head.channels
    del network

    def planar(shape, seed):
        return torch.from_numpy(_filled(np.empty(shape, np.float32), seed)).permute(0, 3, 1, 2)

    x = planar(shape, 0)
    if (rows, columns) != (height, width):
        x = torch.nn.functional.pad(x, (0, columns - width, 0, rows - height))
    x = x.contiguous(memory_format=layout)
    if optimiser:
        target = planar((batch, height, width, outputs), 1).contiguous(memory_format=layout)
        make = partial(torch.optim.Adam, fused=True) if optimiser == "Adam" else torch_layers.Muon
        update = make(model.parameters(), RATE)
    # Without gradients, the compiler may fold the weights in and pack them once.
    run = torch.compile(model, options={"freezing": not optimiser}) if compiled else model

    def step():
        result = run(x)
        if (rows, columns) != (height, width):
            result = result[..., :height, :width]
        if optimiser:
            update.zero_grad()
            torch.nn.functional.mse_loss(result, target).backward()
            update.step()
        return result.detach().permute(0, 2, 3, 1).numpy()

    return step


def by_calls(build, shape, _):
    """A step through `forward`, `backward` and `step`, with the loss in NumPy."""
    network, x = build(device="cpu"), _filled(np.empty(shape, np.float32), 0)
    adam, target = nn.Adam(network, RATE), _filled(np.empty((*shape[:3], 3), np.float32), 1)

    def step():
        error = network.forward(x)
        error -= target
        error *= 2 / error.size
        network.backward(error)
        adam.step()

    return step


def train(batch):
    from lpdip.training import train

    images = [photograph((300, 400), np.uint8)]
    options = {"steps": TRAINING_STEPS, "batch": batch, "patch": PATCH, "device": "cpu"}
    return partial(train, images, "weights.npz", validation=[images[0][:32, :32]], **options)


def pytorch_training(batch):
    """The steps alone: with no patches to render, no first guess, no scores and no files."""
    step = pytorch("channels_last", pretrained, (batch, PATCH, PATCH, 24), "Muon")
    return lambda: [step() for _ in range(TRAINING_STEPS)]


PEERS = {
    "PyTorch, channels last": partial(pytorch, "channels_last"),
    "PyTorch": partial(pytorch, "contiguous_format"),
}


def case(name, build, channels, sizes, optimiser="Adam", contender=ours):
    """`sizes` are (batch, height, width)."""

    def inputs(size):
        return build, (*size, channels), optimiser

    return Case(name, inputs, contender, PEERS, sizes=sizes)


CASES = [
    case("UNet step, published", unet(), 32, ((1, 61, 93), (1, 64, 96), (1, 192, 320))),
    case(
        "UNet step, width 4",
        unet(inputs=1, outputs=1, width=4, skip=4, levels=3),
        1,
        ((1, 29, 45), (1, 157, 203), (1, 497, 641)),
    ),
    case(
        "UNet step, width 24, batches",
        unet(inputs=3, width=24, skip=8, levels=4),
        3,
        ((2, 32, 32), (2, 77, 91), (20, 77, 91)),
    ),
    case(
        "UNet step, width 37, transposed",
        unet(inputs=5, outputs=2, width=37, skip=13, levels=2, upsample="transposed"),
        5,
        ((1, 37, 51), (1, 101, 139), (1, 319, 440)),
    ),
    case(
        "Own layers, step by calls",
        own_layers,
        3,
        ((1, 37, 51), (1, 121, 167), (1, 383, 527)),
        contender=by_calls,
    ),
    case(
        "Pre-trained, forward",
        pretrained,
        24,
        ((1, 96, 136), (1, 184, 248), (1, 576, 792)),
        optimiser=None,
    ),
    case(
        "Pre-trained, step with Muon",
        pretrained,
        24,
        ((1, 48, 48), (2, 72, 72), (20, 72, 72)),
        optimiser="Muon",
    ),
    Case("train, 25 steps", lambda n: (n,), train, {"PyTorch": pytorch_training}, sizes=(2, 1, 10)),
]
