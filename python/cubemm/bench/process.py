"""A process for each peer, so that no two thread pools share one."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class PeerProcess(ProcessPoolExecutor):
    """Idle threads spin for a while, and would take a core from the next contender."""

    def __init__(self, seconds_to_fall_asleep: float = 0.03) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self._pause = seconds_to_fall_asleep

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        time.sleep(0.03)
        result = self.submit(function, *arguments).result()
        time.sleep(self._pause)
        return result
