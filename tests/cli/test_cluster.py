import os
import signal
import socket
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lpdip.cli import cluster
from lpdip.io import imread, imwrite

distributed = pytest.importorskip("distributed")

OPTIONS = "--cfa RGGB --method tvp --device cpu"


@pytest.fixture
def client():
    """Of a real cluster of two processes, on loopback."""
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as workers,
        distributed.Client(workers, set_as_default=False) as connected,
    ):
        yield connected


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def kill_a_busy_worker(client, processes):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        for worker, tasks in client.processing().items():
            if any(str(task).startswith("_perform") for task in tasks):
                os.kill(processes[worker], signal.SIGKILL)
                return True
        time.sleep(0.005)
    return False


def test_a_cluster_gives_the_local_results_even_if_a_worker_is_killed(client, lpdip, night, photo):
    scheduler = f"--scheduler {client.scheduler.address}"
    (night / "bad.tif").write_text("broken")
    lpdip(f"demosaic night -o here {OPTIONS}", status=1)
    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill_a_busy_worker, client, client.run(os.getpid))
        run = lpdip(f"demosaic night -o there {OPTIONS} {scheduler}", status=1)
    assert killed.result() and "bad.tif is truncated" in run.err
    assert len(contents("here")) == 3 and contents("there") == contents("here")

    # Workers get only the frames that follow the first eight.
    Path("lights").mkdir()
    rng, pixels = np.random.default_rng(0), np.add.outer(1j * np.arange(64), np.arange(64))
    for index in range(11):
        stars = np.array([14 + 12j, 44 + 18j, 20 + 46j, 46 + 42j]) + 0.4 * index
        light = np.exp(-(abs(pixels[..., None] - stars) ** 2) / 4) @ [900, 700, 500, 300]
        np.save(f"lights/{index:02}.npy", rng.normal(light, 3))
    Path("lights/11.npy").write_text("broken")
    lpdip(f"merge lights -o here.npy {OPTIONS}", status=1)
    run = lpdip(f"merge lights -o there.npy {OPTIONS} {scheduler}", status=1)
    assert "11.npy is left out" in run.err and "11 of 12 frames" in run.out
    assert np.array_equal(np.load("there.npy"), np.load("here.npy"))
    done = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert any("merge_frame" in name for name in done)

    imwrite("noisy.tif", imread("night/a.tif")[::2, ::2])
    imwrite("clean.tif", photo[::2, ::2, 0])
    learn = "learn noisy.tif clean.tif -p 2 --json --device cpu"
    assert lpdip(f"{learn} {scheduler}").out == lpdip(learn).out


class WarningTask:
    """Stands for a task."""

    def __call__(self):
        warnings.warn("said on a worker", stacklevel=1)
        return "done"


def test_finished_work_is_let_go_and_its_warnings_are_shown(monkeypatch):
    monkeypatch.setattr(cluster, "_anywhere", lambda task: task)
    settings = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "n_workers": 1}
    with distributed.LocalCluster(threads_per_worker=1, dashboard_address=None, **settings) as one:
        outcomes = cluster.outcomes([WarningTask(), WarningTask()], one.scheduler_address)
        with pytest.warns(UserWarning, match="said on a worker"):
            assert next(outcomes)[1]() == "done"
        next(outcomes)
        deadline = time.monotonic() + 10
        while len(one.scheduler.tasks) > 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(one.scheduler.tasks) == 1  # so the first cannot be run again
        outcomes.close()


def test_a_scheduler_that_does_not_answer_gets_one_line(lpdip, night, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        err = lpdip(f"demosaic night -o out {OPTIONS} --scheduler {address}", status=2).err
    assert "no Dask scheduler answers" in err and err.count("\n") == 1


def test_gpus_are_dealt_to_the_workers_of_each_host():
    found = {
        **{f"a{n}": ("first", ("0", "1")) for n in range(3)},
        "b0": ("second", ("0", "1")),
        "c0": ("chosen", ("1", "0")),  # as dask-cuda starts its workers
        "c1": ("chosen", ("0", "1")),
        "d0": ("none", ()),
    }
    shares = {"a0": "0", "a1": "1", "a2": "0", "b0": "0", "c0": "1", "c1": "0"}
    assert cluster.share_gpus(found) == shares
