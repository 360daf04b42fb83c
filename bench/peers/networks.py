"""Other networks' layers in PyTorch, and any network's forward pass in three inference engines.

Weights do not affect the time, so DeepJoint's (Gharbi et al., 2016) and FFDNet's (Zhang et al.,
2018) are random. An engine takes a module and a (batch, height, width, channels) array, and returns
a call for each of its settings that is worth a trial. A call gives an array of that layout.
"""

import copy
import ctypes
import io
import itertools
import os
import sys
import warnings

import numpy as np
import torch
from torch import nn

from lpdip_kernels.host import thread_count

TRIM_THRESHOLD, MMAP_MAX = -1, -4  # of glibc's mallopt


def keep_freed_memory():
    """This saves up to a quarter of PyTorch's time, at some memory."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(MMAP_MAX, 0)
    mallopt(TRIM_THRESHOLD, 2**31 - 1)


def _convolutions(*widths):
    """3×3, each with a ReLU."""
    convs = [nn.Conv2d(*pair, 3, padding=1) for pair in itertools.pairwise(widths)]
    return [layer for conv in convs for layer in (conv, nn.ReLU(inplace=True))]


class DeepJoint(nn.Module):
    def __init__(self):
        super().__init__()
        body = _convolutions(4, *[64] * 15)
        self.half_size = nn.Sequential(
            nn.PixelUnshuffle(2), *body, nn.Conv2d(64, 12, 1), nn.PixelShuffle(2)
        )
        self.full_size = nn.Sequential(*_convolutions(6, 64), nn.Conv2d(64, 3, 1))

    def forward(self, mosaic):
        both = torch.cat([self.half_size(mosaic), mosaic.expand(-1, 3, -1, -1)], 1)
        return self.full_size(both.contiguous(memory_format=torch.channels_last))


def ffdnet(channels):
    """Less the one input channel that holds the noise level."""
    width, depth = (64, 15) if channels == 1 else (96, 12)
    body = _convolutions(4 * channels, *[width] * (depth - 1), 4 * channels)[:-1]
    return nn.Sequential(nn.PixelUnshuffle(2), *body, nn.PixelShuffle(2))


def pytorch(module, x, bfloat16=False, compiled=False):
    """Eager in both memory formats; frozen, which packs the weights and fuses; perhaps compiled."""
    keep_freed_memory()
    torch.set_num_threads(thread_count())
    torch.set_flush_denormal(True)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")  # TorchScript is deprecated, but is still the quickest at times
    dtype, planar = torch.bfloat16 if bfloat16 else torch.float32, torch.from_numpy(x).movedim(3, 1)
    runs = []
    for layout in torch.contiguous_format, torch.channels_last:
        model = copy.deepcopy(module).eval().to(dtype, memory_format=layout)
        given = planar.to(dtype).contiguous(memory_format=layout)
        runs.append((model, given))
    traced = torch.jit.trace(model, given, check_trace=False)
    runs.append((torch.jit.optimize_for_inference(traced), given))
    if compiled:
        runs.append((torch.compile(model, options={"freezing": True}), given))
    return [lambda run=run, x=x: run(x).movedim(1, 3).float().numpy() for run, x in runs]


class _Interleaved(nn.Sequential):
    def forward(self, x):
        return super().forward(x.permute(0, 3, 1, 2))


def _exports(module, x):
    """ONNX files with their inputs, for either order of the axes."""
    warnings.simplefilter("ignore")
    planar = np.ascontiguousarray(np.moveaxis(x, 3, 1))
    for model, given in (module, planar), (_Interleaved(module), x):
        file, example = io.BytesIO(), (torch.from_numpy(given),)
        with torch.no_grad():
            torch.onnx.export(model.eval(), example, file, input_names=["x"], dynamo=False)
        yield file.getvalue(), given


def openvino(module, x, bfloat16=False):
    sys.modules["openvino.tools.ovc"] = None  # its unused converter sends telemetry on import
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": thread_count(),
        "ENABLE_HYPER_THREADING": True,
    }

    def call(file, given):
        core = openvino.Core()
        request = core.compile_model(core.read_model(file), "CPU", settings).create_infer_request()
        uncopied = {"share_inputs": True, "share_outputs": True}
        return lambda: np.moveaxis(request.infer(given, **uncopied)[0], 1, 3)

    return list(itertools.starmap(call, _exports(module, x)))


def onnx_runtime(module, x):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()  # every optimisation is on by default
    options.intra_op_num_threads = thread_count()

    def call(file, given):
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        return lambda: np.moveaxis(session.run(None, {"x": given})[0], 1, 3)

    return list(itertools.starmap(call, _exports(module, x)))
