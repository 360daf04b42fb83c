"""The sections of gpu.py that time a step of the published network, and PyTorch beside it."""

import collections
import contextlib
import functools
import importlib
import time
from unittest import mock

import lpdip
from bench import common
from bench.gpu.tools import SIGMA, carrying_on
from lpdip_kernels import Chain, open_kernels
from lpdip_kernels.contract import Operand
from lpdip_kernels.cuda.backend import CudaKernels
from lpdip_kernels.cuda.runtime.programs import CppProgram

SHAPE, TINY_SHAPE = (512, 768), (32, 32)
TINY_NETWORK = {"width": 8, "skip": 8}
CONVOLUTIONS = ("conv", "conv_input_gradient", "conv_weight_gradient")
KERNELS = (*CONVOLUTIONS, "combine", "operand_gradient", "load", "reduce", "each")


class Enough(Exception):
    pass


def _variational_steps(setting, count, at_start, at_end):
    """Run `VDIP.paper()`, with a call on either side of `count` steps of its second phase."""
    _, cfa, raw = setting.noisy_mosaic(setting.size(SHAPE, TINY_SHAPE))
    method = lpdip.VDIP.paper(warmup=1, **setting.size({}, TINY_NETWORK))

    def watch(step):
        if step.step == 3:
            at_start()
        if step.step == 3 + count:
            at_end()
            raise Enough

    with contextlib.suppress(Enough):
        lpdip.demosaic(raw, cfa, method, SIGMA, 0, "cuda", tile=max(SHAPE), callback=watch)


def warm_ours(setting):
    """Compile the published network's kernels ahead of the timings."""
    _, seconds = common.timed(lambda: _variational_steps(setting, 1, int, int))
    yield {"seconds": seconds}


def _arrays(arguments):
    found = (item.values if isinstance(item, Operand) else item for item in arguments)
    return [item for item in found if getattr(item, "ndim", 0)]


def _described(name, arguments):
    """A bound kernel's label, the multiply-adds that define it, and the least bytes it moves."""
    arrays = _arrays(arguments)
    size = sum(array.nbytes for array in arrays)
    if name == "each":
        return arguments[0].__name__, 0, size
    if name not in CONVOLUTIONS:
        return f"{name} {'×'.join(map(str, arrays[0].shape))}", 0, size
    weights, y = (
        arrays[i] for i in {"conv": (2, 0), "conv_input_gradient": (2, 1)}.get(name, (0, 2))
    )
    window, (_, _, inputs, outputs) = arguments[3], weights.shape
    # Upsampling leaves four distinct products an output, whatever the window.
    taps = min(window.size**2, 4) if window.resample == "up" else window.size**2
    label = f"{name} {window.resample}{window.size} {inputs}→{outputs} {y.shape[1]}×{y.shape[2]}"
    return label, y.shape[1] * y.shape[2] * inputs * outputs * taps, size


def _launches_of_a_step(setting):
    """Every CUDA launch of one step, each with the bound kernel that it is part of."""
    runtime, owners, seen = open_kernels("cuda").runtime, {}, []
    start, launch = CudaKernels.__init__, runtime.launch

    def noting(name, kernel):
        def bind(*arguments, **options):
            bound = kernel(*arguments, **options)
            described = _described(name, [*arguments, *options.values()])
            owners.update(dict.fromkeys(Chain([bound]).launches, (bound, *described)))
            return bound

        return bind

    def start_noting(self, *arguments):
        start(self, *arguments)
        vars(self).update({name: noting(name, getattr(self, name)) for name in KERNELS})

    with (
        mock.patch.object(CudaKernels, "__init__", start_noting),
        mock.patch.object(runtime, "capture", Chain),  # with no graphs, each launch shows
        mock.patch.object(runtime, "launch", lambda call: (seen.append(call), launch(call))),
    ):
        _variational_steps(setting, 1, seen.clear, int)
    return seen, owners


def kernels(setting):
    """Each kernel of a VDIP step of the published network at 768×512, alone and repeated."""
    calls, owners = _launches_of_a_step(setting)
    gpu = open_kernels("cuda")
    seconds = functools.cache(lambda call: setting.device_seconds(gpu, call))
    whole = setting.device_seconds(gpu, Chain(calls))
    alone = sum(map(seconds, calls))
    yield {"launches": len(calls), "as one graph, ms": 1e3 * whole, "one by one, ms": 1e3 * alone}

    def name(call):
        return (
            call.program.entry
            if isinstance(call.program, CppProgram)
            else call.program.body.__name__
        )

    by_name, by_label = collections.defaultdict(list), collections.defaultdict(list)
    for call in calls:
        by_name[name(call)].append(seconds(call))
        bound, *description = owners[call]
        if call is Chain([bound]).launches[0]:
            by_label[tuple(description)].append(Chain([bound]).launches)
    for entry, times in sorted(by_name.items(), key=lambda item: -sum(item[1])):
        yield {"CUDA kernel": entry, "launches": len(times), "in all, µs": 1e6 * sum(times)}

    rows = []
    for (label, multiply_adds, size), uses in by_label.items():
        each = sum(seconds(call) for use in uses for call in use) / len(uses)
        rows.append(
            {
                "kernel": label,
                "uses": len(uses),
                "in all, µs": 1e6 * each * len(uses),
                "TFLOP/s": 2e-12 * multiply_adds / each if multiply_adds else "",
                "GB/s": 1e-9 * size / each,
                "launches, µs": " + ".join(f"{1e6 * seconds(call):.0f}" for call in uses[0]),
            }
        )
    rows.sort(key=lambda row: -row["in all, µs"])
    yield from rows


def _our_step_seconds(setting):
    count, marks = setting.size(200, 1), []

    def mark():
        open_kernels("cuda").synchronize()
        marks.append(time.perf_counter())

    _variational_steps(setting, count, mark, mark)
    return (marks[1] - marks[0]) / count


def _torch_step(setting, half=False, compiled=False):
    """The same step: f(z) to move the target, then a gradient step on f(z + noise)."""
    import torch

    from bench.peers.torch_unet import TorchUNet

    device = setting.size("cuda", "cpu")
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if half else torch.contiguous_format
    _, cfa, raw = setting.noisy_mosaic(setting.size(SHAPE, (64, 64)))
    readings = torch.tensor(raw, dtype=torch.float32, device=device)
    responses = torch.tensor(cfa.weights(raw.shape), dtype=torch.float32, device=device)
    responses = responses.permute(2, 0, 1)[None].contiguous(memory_format=layout)
    code = (0.1 * torch.randn(1, 32, *raw.shape, device=device)).contiguous(memory_format=layout)
    target = readings.clone()
    network = TorchUNet(**setting.size({}, TINY_NETWORK)).to(device, memory_format=layout)
    graphed = half and device == "cuda"
    options = {"fused": True, "capturable": True} if graphed else {}
    adam = torch.optim.Adam(network.parameters(), lr=0.01, **options)

    def read(z):
        with torch.autocast(device, torch.bfloat16, enabled=half, cache_enabled=False):
            return (network(z).float() * responses).sum(1)[0]

    def loss():
        return torch.nn.functional.mse_loss(read(code + 0.03 * torch.randn_like(code)), target)

    def moved():
        return 0.99 * target + 0.003 * readings + 0.007 * read(code)

    if compiled:
        # Choices timed while other sections share the GPU must not be kept.
        importlib.import_module("torch._inductor.config").autotune_local_cache = False
        backend = setting.size("inductor", "eager")
        loss, moved = (torch.compile(f, dynamic=False, backend=backend) for f in (loss, moved))

    def step():
        with torch.no_grad():
            target.copy_(moved())
        adam.zero_grad()
        loss().backward()
        adam.step()

    if not graphed:
        return step
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    adam.zero_grad()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return lambda _keep_tensors_alive=step: graph.replay()


def warm_torch(setting):
    """Fill torch.compile's cache ahead of the timings."""
    _, seconds = common.timed(lambda: _torch_step(setting, half=True, compiled=True)())
    yield {"seconds": seconds}


def step(setting):
    """A second-phase step of VDIP.paper() at 768×512: two forward passes, one backward, Adam."""
    ours = _our_step_seconds(setting)
    yield {"step": "lpdip", "ms": 1e3 * ours, "times ours": 1.0}

    def peer(name, options):
        import torch

        run, count = _torch_step(setting, **options), setting.size(10, 1)

        def several():
            for _ in range(count):
                run()
            setting.size(torch.cuda, torch.cpu).synchronize()

        seconds = setting.seconds(several, 3) / count
        yield {"step": name, "ms": 1e3 * seconds, "times ours": seconds / ours}

    for name, options in {
        "PyTorch: float32, cuDNN with TF32 and benchmark": {},
        "PyTorch: bf16, channels last, graphed": {"half": True},
        "PyTorch: bf16, channels last, compiled, graphed": {"half": True, "compiled": True},
    }.items():
        yield from carrying_on(name, peer(name, options))
