"""A process for each peer, so that no two thread pools share one."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar
from unittest.mock import patch

import cubemm

T = TypeVar("T")

# Idle threads spin for a while, and would take a core from the next contender.
_SHORT_SPIN_SECONDS = 0.03
_LONG_SPIN_SECONDS = 0.15


class PeerProcess(ProcessPoolExecutor):
    """Has as many threads as cubemm has here, for cubemm and for NumPy's OpenBLAS."""

    def __init__(self, *, spins_long: bool = False) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self._spin_seconds = _LONG_SPIN_SECONDS if spins_long else _SHORT_SPIN_SECONDS
        threads = cubemm.get_num_threads()
        # The first task starts the process, where OpenBLAS reads its settings as it loads.
        with patch.dict(os.environ, OPENBLAS_NUM_THREADS=str(threads)):
            for override in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they hide the real CPU
                os.environ.pop(override, None)
            self.submit(cubemm.set_num_threads, threads).result()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        time.sleep(_SHORT_SPIN_SECONDS)
        result = self.submit(function, *arguments).result()
        time.sleep(self._spin_seconds)
        return result
