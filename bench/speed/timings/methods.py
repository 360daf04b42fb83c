"""`demosaic` by the network methods.

The peers of the pre-trained method restore less well than it does: DeepJoint's layers in PyTorch
(Gharbi et al., 2016; the weights do not affect the time), and Menon's demosaicing followed by BM3D.
Those of the priors are the same loops in PyTorch, less the penalty that ours also computes.
"""

import numpy as np

import lpdip
from bench.speed.timings.case import Case, noisy, photograph
from bench.speed.timings.networks import keep_freed_memory

SIGMA, STEPS = 0.05, 8
PRIOR = {"width": 40, "skip": 8, "steps": STEPS}


def readings(name):
    def inputs(shape):
        weights = lpdip.CFA(name).weights(shape).astype(np.float32)
        return noisy((photograph(shape) * weights).sum(axis=2), SIGMA), name

    return inputs


def restoring(kind, **settings):
    def contender(raw, cfa):
        method = getattr(lpdip, kind)(**settings)
        return lambda: lpdip.demosaic(raw, cfa, method, SIGMA, rng=0, device="cpu")

    return contender


def deepjoint(raw, _):
    import torch
    from torch import nn

    keep_freed_memory()
    layers = [nn.PixelUnshuffle(2), nn.Conv2d(4, 64, 3, padding=1), nn.ReLU(True)]
    for _ in range(14):
        layers += [nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(True)]
    half_size = nn.Sequential(*layers, nn.Conv2d(64, 12, 1), nn.PixelShuffle(2))
    full_size = nn.Sequential(nn.Conv2d(6, 64, 3, padding=1), nn.ReLU(True), nn.Conv2d(64, 3, 1))
    nn.ModuleList([half_size, full_size]).to(memory_format=torch.channels_last)
    even = raw[: len(raw) // 2 * 2, : raw.shape[1] // 2 * 2]

    @torch.inference_mode()
    def restore():
        mosaic = torch.from_numpy(even)[None, None]
        both = torch.cat([half_size(mosaic), mosaic.expand(-1, 3, -1, -1)], 1)
        return full_size(both.contiguous(memory_format=torch.channels_last))

    return restore


def menon_bm3d(raw, cfa):
    import bm3d
    from colour_demosaicing import demosaicing_CFA_Bayer_Menon2007

    return lambda: bm3d.bm3d_rgb(demosaicing_CFA_Bayer_Menon2007(raw, cfa), SIGMA)


def torch_prior(inputs, levels, jitter):
    def contender(raw, cfa):
        import torch

        from bench.peers.torch_unet import TorchUNet

        keep_freed_memory()
        shape = [-(-length // 2**levels) * 2**levels for length in raw.shape]
        weights = torch.tensor(lpdip.CFA(cfa).weights(raw.shape)).float().permute(2, 0, 1)

        def fit():
            network = TorchUNet(inputs, 3, PRIOR["width"], PRIOR["skip"], levels)
            network.to(memory_format=torch.channels_last)
            adam = torch.optim.Adam(network.parameters(), 0.005, fused=True)
            code = 0.1 * torch.randn(1, *shape, inputs).permute(0, 3, 1, 2)
            for _ in range(STEPS):
                adam.zero_grad()
                rgb = network(code + jitter * torch.randn_like(code) if jitter else code)
                sampled = (rgb[0, :, : len(raw), : raw.shape[1]] * weights).sum(0)
                (sampled - torch.from_numpy(raw)).square().mean().backward()
                adam.step()
            with torch.no_grad():
                return None if jitter else network(code)  # VDIP's result is a running mean

        return fit

    return contender


FITTED_SHAPES = ((45, 61), (125, 157), (395, 497))
CASES = [
    Case(
        "Pretrained()",
        readings("GBRG"),
        restoring("Pretrained"),
        {"DeepJoint": deepjoint},
        sizes=((93, 131), (433, 577), (1369, 1825)),
    ),
    Case(
        "Pretrained.best()",
        readings("GBRG"),
        restoring("Pretrained", steps=None),
        {"Menon, BM3D": menon_bm3d},
        sizes=((93, 131), (181, 233), (571, 739)),
    ),
    Case(
        f"VDIP, {STEPS} steps",
        readings("xtrans"),
        restoring("VDIP", **PRIOR),
        {"PyTorch": torch_prior(16, 4, 0.03)},
        sizes=FITTED_SHAPES,
    ),
    Case(
        f"DIP, {STEPS} steps",
        readings("lukac"),
        restoring("DIP", **PRIOR),
        {"PyTorch": torch_prior(32, 5, 0)},
        sizes=FITTED_SHAPES,
    ),
]
