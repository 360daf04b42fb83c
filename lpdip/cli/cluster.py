"""Spreading work over a Dask cluster."""

import contextlib
import dataclasses
import functools
import os
import shutil
import socket
import subprocess
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lpdip.cli import console
from lpdip.cli.task import FileTask, Outcomes
from lpdip.io.files import require

CONNECT_SECONDS = 10


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[Any]:
    """A client of the cluster at `address`, or None if there is no address.

    Each worker that sees several GPUs is kept to one of them.
    """
    if not address:
        yield None
        return
    distributed = require("distributed", "--scheduler")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {address} ({error})") from None
    with client:
        if not client.nthreads():
            console.say(f"lpdip: waiting for a worker to join {address}")
            client.wait_for_workers(1)
        found = client.run(_gpus, on_error="ignore")
        for worker, gpu in share_gpus(found).items():
            client.run(_use_only_gpu, gpu, workers=[worker], on_error="ignore")
        yield client


def outcomes(tasks: list[FileTask], address: str) -> Outcomes:
    """The tasks as they finish. Dask runs a lost worker's tasks again on another."""
    with connect(address) as client:
        futures = {client.submit(_perform, _anywhere(task), pure=False): task for task in tasks}
        for future in require("distributed", "--scheduler").as_completed(futures, loop=client.loop):
            # Dask would do a finished task again, if its worker died while we held its future.
            yield futures.pop(future), functools.partial(_remark, future)
            future.release()


def share_gpus(found: dict[str, tuple[str, tuple[str, ...]]]) -> dict[str, str]:
    """A GPU for each worker that sees several, dealt in turn among those that see the same ones.

    `found` gives each worker's host and GPUs.
    """
    dealt: Counter = Counter()
    shares = {}
    for worker, (host, gpus) in sorted(found.items()):
        if len(gpus) > 1:
            shares[worker] = gpus[dealt[host, gpus] % len(gpus)]
            dealt[host, gpus] += 1
    return shares


def _gpus() -> tuple[str, tuple[str, ...]]:
    """This worker's host and GPUs, found without starting CUDA, which would fix the choice."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        listed = answer.stdout if answer.returncode == 0 else None
    return socket.gethostname(), tuple((listed or "").replace(",", " ").split())


def _use_only_gpu(gpu: str) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu


def _anywhere(task: FileTask) -> FileTask:
    """`task` with paths that do not depend on a worker's own folder."""
    source, target, draft = (path.absolute() for path in (task.source, task.target, task.draft))
    return dataclasses.replace(task, source=source, target=target, draft=draft)


def _perform(task: FileTask) -> tuple[str | None, list[str]]:
    """The task's remark and its warnings, which nobody would see on a worker."""
    with warnings.catch_warnings(record=True) as held:
        return task(), [str(warning.message) for warning in held]


def _remark(future: Any) -> str | None:
    """The remark of `_perform`, whose warnings are repeated here."""
    remark, messages = future.result()
    for message in messages:
        warnings.warn(message, stacklevel=1)
    return remark
