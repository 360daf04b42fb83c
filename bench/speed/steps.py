"""Training steps and forward passes of `lpdip.nn`, and the same in PyTorch.

A step is the forward pass, the gradient of the squared error, the backward pass and the optimiser.
Both sides work in float32 on the same layers and first weights. PyTorch runs eagerly, with fused
Adam, in each of its memory formats.
"""

from functools import partial

import numpy as np

from lpdip import nn
from lpdip.methods.pretrained.model import Design

RATE = 1e-4


def unet(**settings):
    return partial(nn.UNet, **settings, rng=0)


def pretrained(device):
    return Design().network(device)


def own_layers(device):
    body = nn.Sequential(
        *(nn.Conv(3, 13), nn.Bias(13), nn.LeakyReLU()),
        *(nn.Conv(13, 100, 3, "down"), nn.BatchNorm(100), nn.LeakyReLU()),
        nn.Residual(nn.Conv(100, 100), nn.BatchNorm(100), nn.LeakyReLU(), nn.Conv(100, 100, 1)),
        *(nn.Conv(100, 20, 1), nn.LeakyReLU(), nn.Upsample()),
    )
    return nn.Network(body, nn.Head(nn.Conv(20, 3)), 2, 0, device)


def filled(array, seed):
    np.random.default_rng(seed).random(dtype=np.float32, out=array)
    return array


def our_launches(build, shape, optimiser, device="cpu"):
    """The plan, with its input filled in, and the launches of a step."""
    from bench.speed import squared_error

    network = build(device=device)
    plan = network.plan(shape, training=optimiser is not None)
    filled(plan.input, 0)
    if optimiser is None:
        return network, plan, [plan.forward]
    target = filled(np.empty_like(plan.output), 1)
    arrays = plan.output_gradient, plan.output, target
    error = network.kernels.each(squared_error.gradient, target.size, *arrays, 2 / target.size)
    update = nn.Adam(network, RATE).launch if optimiser == "Adam" else nn.Muon(network, RATE).step
    return network, plan, [plan.forward, error, plan.backward, update]


def ours(build, shape, optimiser):
    network, plan, launches = our_launches(build, shape, optimiser)
    graph = network.kernels.graph(launches)
    return lambda: graph() or plan.output


def pytorch(layout, build, shape, optimiser, compiled=False, frugal=False):
    import torch

    from bench.peers import torch_layers
    from bench.peers.networks import keep_freed_memory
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
        return torch.from_numpy(filled(np.empty(shape, np.float32), seed)).permute(0, 3, 1, 2)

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


PEERS = {
    "PyTorch, channels last": partial(pytorch, "channels_last"),
    "PyTorch": partial(pytorch, "contiguous_format"),
}
