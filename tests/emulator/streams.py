"""CuPy's streams, as far as capturing a graph needs them.

Outside a capture, work runs at once. A graph runs its kernels in an order as unlike the
recorded one as their dependencies allow, so that a missing dependency changes the result.
"""

import heapq
import threading

from tests.emulator.launching import KernelFault

_thread = threading.local()


class Graph:
    def __init__(self):
        self.kernels, self.prerequisites = [], []

    def launch(self):
        for index in self.order:
            self.kernels[index]()

    def close(self):
        """Settle the order: of the kernels that are ready, the latest always goes first."""
        followers = [[] for _ in self.kernels]
        for index, earlier in enumerate(self.prerequisites):
            for other in earlier:
                followers[other].append(index)
        waiting = [len(earlier) for earlier in self.prerequisites]
        ready, self.order = sorted(-i for i, count in enumerate(waiting) if not count), []
        while ready:
            self.order.append(-heapq.heappop(ready))
            for follower in followers[self.order[-1]]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, -follower)
        return {index for index, later in enumerate(followers) if not later}


class Event:
    def __init__(self, disable_timing=False):
        self.graph, self.after = None, frozenset()


class Stream:
    def __init__(self, non_blocking=False):
        self.graph, self.after = None, frozenset()

    def __enter__(self):
        self._outer, _thread.stream = get_current_stream(), self
        return self

    def __exit__(self, *exception):
        _thread.stream = self._outer

    def synchronize(self):
        if self.graph:
            raise KernelFault("a stream cannot be waited for while it is captured")

    def submit(self, kernel):
        if not self.graph:
            return kernel()
        self.graph.kernels.append(kernel)
        self.graph.prerequisites.append(self.after)
        self.after = frozenset([len(self.graph.kernels) - 1])

    def record(self, event):
        event.graph, event.after = self.graph, self.after
        return event

    def wait_event(self, event):
        self.graph, self.after = self.graph or event.graph, self.after | event.after

    def begin_capture(self):
        self.graph = Graph()

    def end_capture(self):
        graph, self.graph = self.graph, None
        if not graph.close() <= self.after:
            raise KernelFault("a capture ended before all its streams were joined")
        return graph


def get_current_stream():
    return vars(_thread).setdefault("stream", Stream())
