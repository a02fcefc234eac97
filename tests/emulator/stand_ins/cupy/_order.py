"""The order of work on the card, as CUDA promises it. A missing wait raises `RuntimeError`.

Values are computed at once, but work counts as unfinished until something rightly waits for it.
Until then no other stream may touch what it writes, nor write or reuse what it reads. So a race
is found whichever side would have won it.
"""

import threading
from collections import deque
from contextlib import ExitStack

lock = threading.RLock()
_busy = set()  # the queues that have unfinished work


class Queue:
    """The work of one stream, whose steps are numbered from 1."""

    def __init__(self, name, device_id, is_blocking=True):
        self.name, self.device_id, self.is_blocking = name, device_id, is_blocking
        self.n_queued = self.n_finished = 0
        self.freed = deque()  # the uses of memory that has gone back to this stream's pool
        self._awaited = {}  # by queue, the last step that comes before this one's next
        self._on_finish = deque()

    def position(self):
        """The steps that come before this queue's next, as an event records them."""
        with lock:
            for other in filter(self._follows, list(_busy)):
                self.wait_for(other._awaited)
            return dict(self._awaited)

    def wait_for(self, position):
        with lock:
            steps = sorted([*self._awaited.items(), *position.items()], key=lambda pair: pair[1])
            self._awaited = {queue: step for queue, step in steps if step > queue.n_finished}

    def add_step(self, on_finish=None):
        with lock:
            self.position()
            self._awaited[self] = self.n_queued = self.n_queued + 1
            _busy.add(self)
            if on_finish:
                self._on_finish.append((self.n_queued, on_finish))

    def require_after(self, other, step, action):
        if step > max(other.n_finished, self._awaited.get(other, 0)):
            raise RuntimeError(f"{self.name} {action} memory without waiting for {other.name}")

    def _follows(self, other):
        """The default stream and the blocking ones of its device wait for each other."""
        are_tied = self.device_id == other.device_id and self.is_blocking and other.is_blocking
        return are_tied and self is not other and DEFAULT in (self.name, other.name)


DEFAULT = "The default stream"


def finish(position):
    """The host waits for these steps."""
    with lock, ExitStack() as ending:  # one that raises does not stop the others
        for queue, step in position.items():
            queue.n_finished = max(queue.n_finished, step)
            if queue.n_finished == queue.n_queued:
                _busy.discard(queue)
            while queue._on_finish and queue._on_finish[0][0] <= step:
                ending.callback(queue._on_finish.popleft()[1])


def finish_device(device_id):
    with lock:
        for queue in list(_busy):
            if queue.device_id == device_id:
                finish(queue.position())


class Uses:
    """The steps that have used one allocation, which belongs to the pool of the stream `home`."""

    def __init__(self, home):
        self._home, self._by_queue = home, {}
        with lock:
            home.position()
            while home.freed:
                for queue, steps in home.freed.popleft().items():
                    home.require_after(queue, max(steps.values()), "could reuse")

    def add(self, queue, start, stop, writes):
        """The last step of `queue` uses the bytes at these addresses."""
        with lock:
            for other, steps in self._by_queue.items():
                for (low, high, wrote), step in steps.items() if other is not queue else ():
                    if (writes or wrote) and max(start, low) < min(stop, high):
                        queue.require_after(other, step, "writes" if writes else "reads")
            self._by_queue.setdefault(queue, {})[start, stop, writes] = queue.n_queued

    def end(self):
        if self._by_queue.keys() - {self._home}:
            self._home.freed.append(self._by_queue)
