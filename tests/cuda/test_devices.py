"""Choosing a device, and saying why one cannot be used."""

import functools
import importlib.machinery
import multiprocessing
import re
import sys
import types
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import lpdip
from lpdip import executors
from lpdip_kernels import describe_devices, export, is_device_array, open_kernels
from lpdip_kernels.cuda import discovery
from lpdip_kernels.cuda.runtime import driver
from tests.emulator import EmulatedRuntime


@pytest.fixture
def machine(monkeypatch):
    """Sets what the driver reports: an error, or for each GPU an architecture or an error."""

    def equip(found, packages=("cupy", "numba_cuda")):
        def count():
            if isinstance(found, Exception):
                raise found
            return len(found)

        def start(index):
            gpu = EmulatedRuntime()
            gpu.index, gpu.architecture = (
                index,
                found[index] if isinstance(found[index], int) else 90,
            )
            return gpu

        def self_test(gpu):
            if isinstance(found[gpu.index], Exception):
                raise found[gpu.index]

        for name in ("cupy", "numba_cuda"):
            module = types.ModuleType(name)
            module.__spec__ = importlib.machinery.ModuleSpec(name, None)
            module.cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(getDeviceCount=count))
            monkeypatch.setitem(sys.modules, name, module if name in packages else None)
        monkeypatch.setattr(driver, "Runtime", start)
        for name in ("_probe", "_search"):
            monkeypatch.setattr(
                discovery, name, functools.cache(getattr(discovery, name).__wrapped__)
            )
        monkeypatch.setattr(discovery, "self_test", self_test)

    return equip


@pytest.mark.parametrize(
    ("found", "packages", "reason"),
    [
        ([90], ["numba_cuda"], "CuPy is not installed; add the cuda12 or cuda13 extra"),
        ([90], ["cupy"], "numba-cuda is not installed"),
        (RuntimeError("driver is insufficient"), None, "no working NVIDIA driver.*insufficient"),
        (ImportError("\n=====\nlibcudart is missing\nmore"), None, r"\(libcudart is missing\)$"),
        ([], None, "no NVIDIA GPU was found"),
        ([70], None, "is sm_70, below sm_75"),
        ([OSError("libnvrtc is missing")], None, "OSError: libnvrtc is missing"),
        ([ImportError("requires cuda-bindings >= 13.5.0")], None, "cuda-bindings >= 13.5.0"),
    ],
)
def test_an_unusable_gpu_is_explained_refused_and_passed_over(machine, found, packages, reason):
    machine(found, packages or ("cupy", "numba_cuda"))
    with pytest.raises(ValueError, match=f"device 'cuda' is unavailable: .*{reason}") as refusal:
        open_kernels("cuda")
    # Only someone with both a GPU and its libraries is told.
    is_equipped = not packages and isinstance(found, list) and bool(found)
    with warnings.catch_warnings(record=True, action="always") as told:
        assert open_kernels("auto").device == "cpu"
    assert [bool(re.search(reason, str(each.message))) for each in told] == [True] * is_equipped
    _, description = describe_devices().values()
    assert description.startswith("unavailable: ")
    assert str(refusal.value).endswith(description)


def test_the_first_gpu_that_works_is_taken_unless_another_is_named(machine):
    machine([61, MemoryError("out of memory"), 75, 90])
    chosen = [open_kernels(name).device for name in ("auto", "cuda", " CUDA:3 ", "cpu")]
    assert chosen == ["cuda:2", "cuda:2", "cuda:3", "cpu"]
    for name, reason in (("cuda:0", "sm_61"), ("cuda:1", "out of memory"), ("cuda:4", "only 4")):
        with pytest.raises(ValueError, match=reason):
            open_kernels(name)
    described = describe_devices()
    assert list(described) == ["cpu", "cuda:0", "cuda:1", "cuda:2", "cuda:3"]
    assert described["cuda:3"] == "Emulated GPU, sm_90, 4.0 GiB free"


def test_an_array_draws_the_work_to_its_own_gpu(machine, monkeypatch):
    machine([90, 90])
    monkeypatch.setattr(discovery, "device_of", lambda array: 1 if array == "on 1" else None)
    chosen = [open_kernels(name, like="on 1").device for name in ("auto", "cuda", "cuda:0", "cpu")]
    assert chosen == ["cuda:1", "cuda:1", "cuda:0", "cpu"]


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda0", "", None, 0])
def test_a_misspelt_device_is_refused(name):
    with pytest.raises(ValueError, match="device must be 'auto', 'cpu', 'cuda' or 'cuda:N'"):
        open_kernels(name)


@pytest.mark.cuda
@pytest.mark.parametrize("given", ["cpu", "cuda"])
@pytest.mark.parametrize("worker", ["cpu", "cuda"])
def test_a_result_goes_back_to_where_the_input_was(given, worker):
    home, kernels = open_kernels(given), open_kernels(worker)
    values = home.asarray(np.arange(6.0).reshape(2, 3)).T
    there = kernels.asarray(values, np.float32)
    assert there.flags.c_contiguous
    result = export(there, values, kernels)
    assert is_device_array(result) == (given == "cuda")
    assert home.to_host(result).tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.cuda
def test_an_array_on_the_device_is_not_copied():
    kernels = open_kernels("cuda")
    values = kernels.xp.ones((4, 4), np.float32)
    assert kernels.asarray(values, np.float32).data.ptr == values.data.ptr


def test_a_path_that_the_windows_driver_cannot_open_is_explained(tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë").mkdir()
    monkeypatch.setattr(driver, "_cubin_folder", lambda: types.SimpleNamespace(name=folder))
    monkeypatch.setattr(driver, "sys", types.SimpleNamespace(platform="linux"))
    assert driver._as_file(b"code").read_bytes() == b"code"
    driver.sys.platform = "win32"
    with pytest.raises(OSError, match="set TMP"):
        driver._as_file(b"code")


@pytest.mark.cuda
def test_the_self_test_passes():
    discovery.self_test(open_kernels("cuda").runtime)


def test_a_pools_processes_take_the_gpus_in_turn(machine, monkeypatch):
    machine([90, 90, 90])
    found = []
    for name in ("MainProcess", "SpawnProcess-4", "SpawnProcess-5", "SpawnProcess-6"):
        monkeypatch.setattr(multiprocessing.current_process(), "name", name)
        found.append(executors.open_on_worker("auto").device)
    assert found == ["cuda:0", "cuda:1", "cuda:2", "cuda:0"]
    assert executors.open_on_worker("cuda:1").device == "cuda:1"


def test_a_fork_of_a_process_that_has_started_cuda_is_told_so(machine, monkeypatch):
    machine([90])
    open_kernels("cuda")
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(ValueError, match="forked after CUDA had started"):
        open_kernels("cuda")


def test_a_job_starts_its_pool_before_it_looks_for_a_gpu(monkeypatch):
    def search():
        raise KeyboardInterrupt(len(multiprocessing.active_children()))

    monkeypatch.setattr(discovery, "_search", search)
    with ProcessPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt, match=r"[1-9]"):
        lpdip.denoise(np.ones((8, 8)), sigma=1, executor=pool)
