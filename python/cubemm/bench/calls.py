"""What the dense and sweep suites share: timing lists of random Calls, and their tables."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean, median, mode
from typing import Any

from cubemm import _core
from cubemm.bench.call import CONVERSIONS, Call
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.harness import (
    Runner,
    Timing,
    join_rounds,
    median_ratio,
    seconds_for,
    take_turns,
    worst_error,
)
from cubemm.bench.operands import Operands, active_groups
from cubemm.bench.peers.dense import DENSE_PEERS
from cubemm.bench.process import PeerProcess
from cubemm.bench.report import collect_groups
from cubemm.bench.tensors import as_tensor
from cubemm.cli.report import print_table

PYTHON_INTERFACES = ("numpy", "pytorch")
INTERFACES = (*PYTHON_INTERFACES, "c++")
"""For "c++", the time inside the C++ call. That allocates no output, so it meets no peer."""

_LEAST_SECONDS = 0.003
# A peer is spared a call only if it would pass both limits. PyTorch's float16 can take minutes.
HOPELESS_SECONDS = 1
HOPELESS_RATIO = 20
_MOST_CORNER_OPERATIONS = 2 * 256**3
_WORST_SHOWN = 15
_LOSS = 0.95

_Timings = dict[tuple[str, Call], Timing]
"""By the contender and the call."""


def log_uniform(rng: random.Random, low: float, high: float, unit: int = 1) -> int:
    """A random size, rounded to a multiple of `unit`."""
    return unit * max(1, round(low * math.pow(high / low, rng.random()) / unit))


@dataclass(frozen=True)
class CallResult:
    label: str
    call: Call
    interface: str
    microseconds: float
    roofline_share: float
    """Above 1 where the operands stay in cache."""
    error: float
    best_peer: str | None
    ratio: float | None
    """The best peer's time over cubemm's. Both allocate the output, and are called from Python."""
    peer_error: float | None
    hopeless_peers: Sequence[str]
    """Those that take the call but were not timed on it."""


def _runner(contender: str, operands: Operands, copy: int) -> Any:
    if contender in INTERFACES:
        return operands.runner(copy, as_tensor if contender == "pytorch" else lambda array: array)
    return DENSE_PEERS[contender].runner(operands.x, operands.weights[copy].swapaxes(-1, -2))


def time_call(contender: str, call: Call) -> Timing:
    """The median of a few milliseconds of calls, after one that is checked."""
    operands = Operands(call)
    runners = [_runner(contender, operands, copy) for copy in range(len(operands.weights))]
    result = runners[0]()
    error = operands.relative_error(result, 0)
    clock: Callable[[Runner], float] = seconds_for
    if contender == "c++":
        clock = _core.seconds_in_library
        if call.operation not in CONVERSIONS:
            runners = [partial(runner, out=result) for runner in runners]
    del result
    seconds = []
    deadline = time.perf_counter() + _LEAST_SECONDS
    for runner in itertools.islice(itertools.cycle(runners), 1, None):
        seconds.append(clock(runner))
        if time.perf_counter() > deadline and (len(seconds) >= 3 or sum(seconds) > 0.01):
            break
    return Timing([median(seconds)], error)


def _least_seconds(call: Call, ceilings: Ceilings) -> float:
    streaming = call.bytes_moved(active_groups(call)) / ceilings.bandwidth
    if not call.operations:
        return streaming
    computing = call.operations / ceilings.peak_for(call.x, call.w, call.activations)
    if call.operation == "moe" and call.x != "bfloat16":  # the down product's input is float32
        down = call.operations / ceilings.peak_for("float32", call.w, call.activations)
        computing = (2 * computing + down) / 3
    return max(streaming, computing)


def time_labelled(
    labelled: Mapping[str, Sequence[Call]],
    interfaces: Sequence[str],
    peers: Sequence[str],
    rounds: int,
) -> tuple[list[CallResult], Ceilings]:
    """A result for each call and interface, and the median of the ceilings measured meanwhile."""
    samples: list[Ceilings] = []

    def time_label(label: str) -> Iterator[CallResult]:
        """In each round cubemm runs every call, and then each peer does."""
        limits: dict[Call, list[float]] = {call: [] for call in labelled[label]}
        first_seconds: dict[Call, float] = {}
        taken: dict[str, list[Call]] = {}

        def own_turn(_: int) -> _Timings:
            timings: _Timings = {}
            for call in limits:
                timings |= {(name, call): time_call(name, call) for name in interfaces}
                first_seconds.setdefault(call, timings[interfaces[0], call].seconds[0])
                # Shared memory's speed can halve within a second, so sample it after every call.
                samples.append(Ceilings.sample())
                limits[call].append(_least_seconds(call, samples[-1]))
            return timings

        def peer_turn(peer: str, index: int) -> _Timings:
            if index == 0:
                taken[peer] = processes[peer].call(worth_timing, peer, first_seconds)
            return processes[peer].call(_time_each, peer, taken[peer])

        turns: dict[str, Callable[[int], _Timings]] = {"cubemm": own_turn}
        turns |= {peer: partial(peer_turn, peer) for peer in peers}
        timings: _Timings = {}
        for turn_results in take_turns(turns, range(rounds)).values():
            timings |= join_rounds(turn_results)
        for call, interface in itertools.product(labelled[label], interfaces):
            yield _result(label, call, interface, peers, timings, median(limits[call]))

    with ExitStack() as stack:
        processes = {name: stack.enter_context(PeerProcess(spins_long=True)) for name in peers}
        return collect_groups([*map(time_label, labelled)]), Ceilings.median_of(samples)


def _corner_of(call: Call) -> Call:
    """Small enough to be quick, and large enough that the cost of a call counts for little."""
    while call.operations > _MOST_CORNER_OPERATIONS:
        sides: dict[str, Any] = {name: getattr(call, name) for name in ("groups", "m", "n", "k")}
        sides[max(sides, key=sides.__getitem__)] //= 2
        call = replace(call, **sides)
    return call


def worth_timing(peer: str, own_seconds: Mapping[Call, float]) -> list[Call]:
    """The calls that the peer takes, less those that a corner of the product shows hopeless."""

    def is_hopeless(call: Call, own: float) -> bool:
        corner = _corner_of(call)
        most = max(HOPELESS_SECONDS, HOPELESS_RATIO * own) * corner.operations / call.operations
        # Each timing follows a call that warms up, and one fast enough clears the peer.
        return corner != call and all(time_call(peer, corner).seconds[0] > most for _ in range(3))

    takes = DENSE_PEERS[peer].takes
    return [call for call, own in own_seconds.items() if takes(call) and not is_hopeless(call, own)]


def _time_each(peer: str, calls: Sequence[Call]) -> _Timings:
    return {(peer, call): time_call(peer, call) for call in calls}


def _result(
    label: str,
    call: Call,
    interface: str,
    peers: Sequence[str],
    timings: _Timings,
    least_seconds: float,
) -> CallResult:
    own = timings[interface, call]
    seconds = median(own.seconds)
    takers = [p for p in peers if interface in PYTHON_INTERFACES and DENSE_PEERS[p].takes(call)]
    timed = {peer: timings[peer, call] for peer in takers if (peer, call) in timings}
    rivals = [(peer, median_ratio(t.seconds, own.seconds), t.error) for peer, t in timed.items()]
    best, ratio, error = min(rivals, key=lambda rival: rival[1]) if rivals else (None, None, None)
    hopeless = [peer for peer in takers if peer not in timed]
    figures = seconds * 1e6, least_seconds / seconds, own.error
    return CallResult(label, call, interface, *figures, best, ratio, error, hopeless)


def print_calls(results: Sequence[CallResult]) -> None:
    groups: dict[tuple[str, str], list[CallResult]] = {}
    for result in results:
        groups.setdefault((result.label, result.interface), []).append(result)
    for interface in dict.fromkeys(result.interface for result in results):
        groups["all", interface] = [result for result in results if result.interface == interface]
    groups["all", "all"] = list(results)
    print_table(
        [
            {"calls": label, "interface": interface} | _summary(group)
            for (label, interface), group in groups.items()
        ]
    )
    hopeless = {(peer, result.call) for result in results for peer in result.hopeless_peers}
    for peer, count in Counter(peer for peer, _ in hopeless).items():
        print(
            f"{peer} was not timed on {count} calls that would take it over "
            f"{HOPELESS_SECONDS} s and {HOPELESS_RATIO} times cubemm's time."
        )
    print("The worst calls:")
    worst = sorted(results, key=lambda result: (result.ratio or math.inf, result.roofline_share))
    print_table([*map(_row, worst[:_WORST_SHOWN])])


def _row(result: CallResult) -> dict[str, object]:
    row: dict[str, object] = {
        "call": result.call,
        "interface": result.interface,
        "microseconds": f"{result.microseconds:.1f}",
        "roofline": f"{result.roofline_share:.0%}",
        "error": f"{result.error:.0e}",
    }
    if result.ratio:
        row |= {"peer": result.best_peer, "its time\nover ours": f"{result.ratio:.2f}x"}
    return row


def _summary(results: Sequence[CallResult]) -> dict[str, str]:
    """Geometric means. A call that the caches speed up counts as no more than its roofline."""
    shares = [min(result.roofline_share, 1) for result in results]
    summary = {
        "cases": str(len(results)),
        "roofline\nmean": f"{geometric_mean(shares):.0%}",
        "roofline\nlowest": f"{min(shares):.0%}",
        "largest\nerror": f"{worst_error(result.error for result in results):.0e}",
    }
    if ratios := [result.ratio for result in results if result.ratio]:
        summary |= {
            "best peer's time\nover ours, mean": f"{geometric_mean(ratios):.2f}x",
            "lowest": f"{min(ratios):.2f}x",
            f"cases under\n{_LOSS}x": str(sum(ratio < _LOSS for ratio in ratios)),
            "most often\nthe best peer": mode(r.best_peer for r in results if r.best_peer),
            "peer's\nerror": f"{worst_error(result.peer_error or 0 for result in results):.0e}",
        }
    return summary
