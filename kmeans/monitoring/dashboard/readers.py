"""The pages that are open, which a closing scheduler waits for.

A command closes its own cluster as soon as it ends. Its page would never learn how it ended.
"""

from __future__ import annotations

import asyncio
import time

PATIENCE_SECONDS = 3.0  # a page asks once a second, or half as often in a hidden tab
_MAX_READERS = 100


class Readers:
    """When each open page last asked for the figures."""

    def __init__(self) -> None:
        self.is_closing = False
        self._asked: dict[str, float] = {}

    def heard(self, reader: str) -> None:
        self._asked.pop(reader, None)
        if not self.is_closing:
            self._asked[reader] = time.monotonic()
        if len(self._asked) > _MAX_READERS:
            del self._asked[next(iter(self._asked))]

    async def close(self) -> None:
        """Wait until each has asked once more, or is overdue."""
        self.is_closing = True
        while any(time.monotonic() < asked + PATIENCE_SECONDS for asked in self._asked.values()):
            await asyncio.sleep(0.05)
