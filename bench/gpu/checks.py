"""The sections of gpu.py that ask whether results are right."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import numpy as np

import lpdip
from bench.gpu.tools import SIGMA, carrying_on, rms
from lpdip_kernels import describe_devices, open_kernels
from lpdip_kernels.contract import Norm, Operand, Pair
from lpdip_kernels.windows import Window

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = r"numpy|numba.*|cupy.*|torch|cuda-bindings|nvidia-(cuda-nvrtc|nvjitlink|cudnn).*"

# Each kind of kernel, with the published network's windows.
SAMPLE = [
    "tests/kernels",
    "-k",
    "same3-reflect or down3-reflect or up3-reflect or conv_pair or not test_conv.py",
]


def machine(setting):
    """The devices and the software."""
    for name, description in describe_devices().items():
        yield {"what": name, "is": description}
    found = (f"{each.name} {each.version}" for each in distributions())
    versions = sorted({each for each in found if re.fullmatch(PACKAGES, each.split()[0])})
    yield {"what": f"Python {sys.version.split()[0]}", "is": ", ".join(versions)}
    open_kernels("cuda")


def _pytest(setting, selection, workers, wrapper=()):
    command = [*wrapper, sys.executable, "-m", "pytest", "-m", "cuda", "-q", "--tb=short"]
    command += ["-p", "no:cacheprovider", "--continue-on-collection-errors", "--durations=5"]
    command += ["-n", str(setting.size(workers, 1)), "--maxfail=60", *selection]
    command += setting.size(["--cuda=gpu"], ["--cuda=emulator", "-k", "test_each_types"])
    threads = dict.fromkeys(["NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    # Other plugins on the machine can take seconds to import.
    plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "xdist.plugin"}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # else it may be inherited as ignored
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | threads | plugins | {"COLUMNS": "250"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        output, _ = process.communicate(timeout=setting.deadline - time.monotonic() - 12)
    except subprocess.TimeoutExpired:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.killpg(os.getpid(), signal.SIGINT)  # this section's pytest then reports what it has
        try:
            output, _ = process.communicate(timeout=8)
        except subprocess.TimeoutExpired as stuck:
            output = (stuck.stdout or b"").decode(errors="replace")
    print(output)
    summaries = re.findall(r"^\d+ \w+.* in [\d.]+s|(?:ERROR|RACECHECK) SUMMARY.*", output, re.M)
    failures = re.findall(r"^(?:FAILED|ERROR) tests.*", output, re.M)
    for line in (summaries or ["no summary"]) + failures[:8]:
        yield {"result": line, "passed": process.returncode == 0}


def tests(setting):
    """Every test marked cuda, on the device."""
    # The other files may need packages that a GPU machine lacks.
    uses_one = re.compile(r"mark\.cuda|def test\w+\([^)]*\b(device|(exact_)?kernels|backend)\b")
    files = [file for file in ROOT.glob("tests/**/test_*.py") if uses_one.search(file.read_text())]
    yield from _pytest(setting, sorted(files), workers=7)


def turing(setting):
    """The kernel tests with sm_75's PTX and shared memory, assembled for this card."""
    yield from _pytest(setting, [*SAMPLE, "--architecture=75"], workers=2)


def _sanitized(setting, tool):
    path = os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=path)
    if not sanitizer and not setting.rehearsal:
        raise SystemExit("compute-sanitizer is not installed")
    wrapper = [sanitizer, "--tool", tool, "--error-exitcode", "9", "--print-limit", "20"]
    wrapper += ["--target-processes", "all", "--report-api-errors", "no"]
    selection = [*SAMPLE, "--unpooled"]
    yield from _pytest(setting, setting.size(selection, SAMPLE), 2, setting.size(wrapper, []))


def memcheck(setting):
    """The kernel tests under compute-sanitizer, which looks for stray accesses."""
    yield from _sanitized(setting, "memcheck")


def racecheck(setting):
    """The kernel tests under compute-sanitizer, which looks for races in shared memory."""
    yield from _sanitized(setting, "racecheck")


def fits(setting):
    """Whole fits on both devices from one seed. Rounding makes long fits drift apart."""
    os.environ["NUMBA_NUM_THREADS"] = "2"
    shape, steps = setting.size(((96, 128), 300), ((16, 16), 2))
    rgb, cfa, raw = setting.noisy_mosaic(shape)
    clean, noisy = setting.noisy_grey(shape)
    small = {"width": setting.size(32, 8), "skip": 4, "steps": steps}

    def restored(method):
        return lambda device: lpdip.demosaic(raw, cfa, method(), SIGMA, rng=0, device=device)

    def denoised(p):
        return lambda device: lpdip.denoise_tvp(noisy, 0.15, p, device=device)

    def compare(name, fit, reference, decibels):
        gpu, again, cpu = fit("cuda"), fit("cuda"), fit("cpu")
        scores = [-20 * np.log10(rms(image - reference)) for image in (cpu, gpu)]
        repeats = np.array_equal(gpu, again)
        yield {
            "fit": name,
            "CPU, dB": scores[0],
            "GPU, dB": scores[1],
            "RMS difference": rms(gpu - cpu),
            "repeats its bits": repeats,
            "passed": bool(repeats and abs(scores[0] - scores[1]) < decibels),
        }

    for name, *check in [
        ("VDIP", restored(lambda: lpdip.VDIP(**small)), rgb, 0.5),
        *((f"denoise_tvp, p = {p}", denoised(p), clean, 0.05) for p in (1, 1.5, 2, np.inf)),
        ("TVp", restored(lambda: lpdip.TVp()), rgb, 0.05),
        ("DIP", restored(lambda: lpdip.DIP(**small)), rgb, 0.5),
        ("Pretrained", restored(lambda: lpdip.Pretrained(setting.weights, steps // 30)), rgb, 0.1),
        *(
            (name, partial(_on_device, function, readings), truth, 0.1)
            for name, (function, readings, truth) in setting.jobs(shape).items()
        ),
    ]:
        yield from carrying_on(name, compare(name, *check))


def _on_device(function, readings, device):
    return function(readings, rng=0, device=device)


def cupy_arrays(setting):
    """CuPy arrays go in and come out, on a stream of the caller's, with NumPy's results."""
    xp = open_kernels("cuda").xp
    shape = setting.size((64, 96), (16, 16))
    _, cfa, raw = setting.noisy_mosaic(shape)
    rgb = setting.photograph(shape)[1]
    _, noisy = setting.noisy_grey(shape)

    def fitted(raw):
        return lpdip.demosaic(raw, cfa, lpdip.VDIP(width=8, skip=4, steps=2), SIGMA, 0, "cuda")

    def compare(name, function, values):
        expected = function(values)
        with contextlib.nullcontext() if setting.rehearsal else xp.cuda.Stream(non_blocking=True):
            found = function(xp.asarray(values))
            stayed = isinstance(found, xp.ndarray)
            difference = rms(xp.asnumpy(found) - expected)
        passed = stayed and isinstance(expected, np.ndarray) and difference < 1e-4
        yield {"call": name, "gives CuPy": stayed, "RMS difference": difference, "passed": passed}

    for name, *check in [
        ("demosaic", fitted, raw),
        ("demosaic, noise estimated", lambda a: lpdip.demosaic(a, cfa, "tvp", rng=0), raw),
        ("denoise_tvp", lambda a: lpdip.denoise_tvp(a, 0.15), noisy),
        ("denoise_tvp, strided", lambda a: lpdip.denoise_tvp(a[::-1, 1::2].T, 0.15), noisy),
        ("denoise_tvp, unaligned", lambda a: lpdip.denoise_tvp(_offset(a, shape), 0.15), noisy),
        ("denoise_tvp on the CPU", lambda a: lpdip.denoise_tvp(a, 0.15, device="cpu"), noisy),
        ("mosaic", lambda a: lpdip.mosaic(a, cfa), rgb),
        *(
            (f"{name}, by default", partial(function, rng=0, device="cuda"), readings)
            for name, (function, readings, _) in setting.jobs(shape).items()
        ),
    ]:
        yield from carrying_on(name, compare(name, *check))


def _offset(image, shape):
    """A contiguous view that starts one element into its buffer."""
    return image.reshape(-1)[1 : 1 - shape[1]].reshape(-1, shape[1])


def large(setting):
    """Past 2³¹ elements, the last rows come out as they do from a small array."""
    with open_kernels("cuda") as kernels:
        for name, results, lengths, tolerance in [
            ("network kernels", _network_ends, setting.size((16, 4112), (16, 20)), 4e-3),
            ("denoise_tvp", _denoised_end, setting.size((64, 33024), (64, 96)), 1e-3),
        ]:
            small, huge = (results(kernels, length, setting) for length in lengths)
            yield from carrying_on(name, _same_ends(kernels, small, huge, tolerance))


def _same_ends(kernels, small, huge, tolerance):
    for (name, _, expected), (_, elements, found) in zip(small, huge, strict=True):
        expected, found = (kernels.to_host(array).astype(float) for array in (expected, found))
        error = np.abs(found - expected).max() / np.abs(expected).max()
        yield {
            "kernel": name,
            "elements": elements,
            "error": error,
            "passed": bool(error < tolerance),
        }


def _network_ends(kernels, height, setting):
    """Each kernel on activations that are zero but for their last eight rows."""
    from lpdip_kernels.elementwise.arithmetic import divide

    xp, rng, window = kernels.xp, np.random.default_rng(0), Window(3, edge="reflect")
    width, channels = setting.size((4096, 128), (8, 8))

    def normal(*shape):
        return kernels.asarray(rng.standard_normal(shape, np.float32))

    x, gradient, out = (xp.zeros((1, height, width, channels), kernels.storage) for _ in range(3))
    x[0, -8:], gradient[0, -8:] = normal(8, width, channels), normal(8, width, channels)
    operand = Operand(x, normal(channels), None, 0.2)
    weights, total = normal(3, 3, channels, channels) / 32, xp.zeros(1, np.float32)
    norm = Norm(*(normal(channels) for _ in range(6)))
    kernels.conv(out, operand, weights, window, norm=norm)()
    yield "conv", x.size, out[0, -8:]
    yield "conv's mean", x.size, norm.mean * height
    mixing = normal(1, 1, channels, channels) / 8
    kernels.conv_pair(out, operand, Pair(weights, window, 0.1, mixing), gradient)()
    yield "conv_pair", x.size, out[0, -8:]
    kernels.conv_input_gradient(out, gradient, weights, window, None)()
    yield "conv_input_gradient", x.size, out[0, -8:]
    kernels.conv_weight_gradient(weights, operand, gradient, window)()
    yield "conv_weight_gradient", x.size, weights
    kernels.combine(out, operand, gradient)()
    yield "combine", x.size, out[0, -8:]
    kernels.operand_gradient(out, gradient, operand)()
    yield "operand_gradient", x.size, out[0, -8:]
    floats = abs(x).astype(np.float32)
    divide(kernels, floats.reshape(-1), xp.full(1, 4, np.float32))()
    yield "each", x.size, floats[0, -8:]
    kernels.reduce(total, floats)()
    yield "reduce", x.size, total
    kernels.load(out, floats)()
    yield "load", x.size, out[0, -8:]


def _denoised_end(kernels, side, _):
    """A close solve of a repeating image, whose dual field has two elements a pixel."""
    if side > 1000:
        kernels.xp.get_default_memory_pool().free_all_blocks()
    cell = kernels.asarray(np.random.default_rng(0).random((32, 32), np.float32))
    image = kernels.xp.tile(cell, (side // 32, side // 32))
    yield "denoise_tvp", 2 * image.size, lpdip.denoise_tvp(image, 0.2, tol=1e-4)[-16:, -16:]
