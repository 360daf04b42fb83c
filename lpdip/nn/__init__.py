"""Layers with hand-written backward passes, the U-Net, optimisers and weight files.

A `Layer` computes nothing itself. For one shape of input, it records on a `Tape` the kernels that
its forward and backward passes need. The tape then places their buffers in memory, and gives a
`Plan`: both passes, ready to be launched any number of times. A `Network` holds the layers, their
parameters and the plan.
"""

from lpdip.nn.activation import BatchNorm, Bias, LeakyReLU
from lpdip.nn.adam import Adam
from lpdip.nn.combine import Upsample, add, stored
from lpdip.nn.conv import Conv, Residual
from lpdip.nn.custom import ArrayLayer
from lpdip.nn.head import Head
from lpdip.nn.layer import Layer, Parameter, Sequential
from lpdip.nn.muon import Muon
from lpdip.nn.network import Network
from lpdip.nn.plan import Plan
from lpdip.nn.pytorch import load_torch
from lpdip.nn.tape import Tape, Tensor
from lpdip.nn.unet import UNet
from lpdip.nn.weights import load_weights, save_weights

__all__ = [
    "Adam",
    "ArrayLayer",
    "BatchNorm",
    "Bias",
    "Conv",
    "Head",
    "Layer",
    "LeakyReLU",
    "Muon",
    "Network",
    "Parameter",
    "Plan",
    "Residual",
    "Sequential",
    "Tape",
    "Tensor",
    "UNet",
    "Upsample",
    "add",
    "load_torch",
    "load_weights",
    "save_weights",
    "stored",
]
