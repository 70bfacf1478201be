"""Times lists of Calls beside the roofline and the dense peers."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from cubemm.bench.call import Call
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.interfaces import DENSE_PEERS, takes, time_call, time_each
from cubemm.bench.operands import active_groups
from cubemm.bench.process import PeerProcess
from cubemm.bench.timing import Timing

# A peer this far behind is not timed again.
_HOPELESS = 4


@dataclass(frozen=True)
class CallResult:
    label: str
    call: Call
    interface: str
    microseconds: float
    roofline_share: float
    """Above 1 where the operands stay in cache."""
    error: float
    best_peer: str | None = None
    ratio: float | None = None
    """The best peer's time over cubemm's."""
    peer_error: float | None = None


def installed_peers() -> list[str]:
    return [name for name, package in DENSE_PEERS.items() if importlib.util.find_spec(package)]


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
    samples: list[Ceilings],
) -> Iterator[list[CallResult]]:
    """Yields each label's results, and adds the ceilings that it measures to `samples`."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(PeerProcess(spins_long=True)) for name in peers}
        for label, calls in labelled.items():
            timings: dict[tuple[str, Call], list[Timing]] = {}
            limits: dict[Call, list[float]] = {}
            for _ in range(rounds):
                for call in calls:
                    for interface in interfaces:
                        timings.setdefault((interface, call), []).append(time_call(interface, call))
                    # Shared memory's speed can halve within a second.
                    samples.append(Ceilings.sample())
                    limits.setdefault(call, []).append(_least_seconds(call, samples[-1]))
                _time_peers(calls, interfaces[0], processes, timings)
            yield [
                _result(label, call, interface, peers, timings, median(limits[call]))
                for call in calls
                for interface in interfaces
            ]


def _seconds(timings: Sequence[Timing]) -> float:
    return median(timing.seconds[0] for timing in timings)


def _time_peers(
    calls: Sequence[Call],
    interface: str,
    processes: Mapping[str, PeerProcess],
    timings: dict[tuple[str, Call], list[Timing]],
) -> None:
    def has_a_chance(peer: str, call: Call) -> bool:
        own, so_far = timings[interface, call], timings.get((peer, call))
        return _seconds(so_far) < _HOPELESS * _seconds(own) if so_far else len(own) == 1

    for peer, process in processes.items():
        if taken := [call for call in calls if takes(peer, call) and has_a_chance(peer, call)]:
            for call, timing in process.call(time_each, peer, taken).items():
                timings.setdefault((peer, call), []).append(timing)


def _result(
    label: str,
    call: Call,
    interface: str,
    peers: Sequence[str],
    timings: Mapping[tuple[str, Call], Sequence[Timing]],
    least_seconds: float,
) -> CallResult:
    seconds = _seconds(timings[interface, call])
    own = (seconds * 1e6, least_seconds / seconds, timings[interface, call][0].error)
    rivals = {peer: timings[peer, call] for peer in peers if (peer, call) in timings}
    if not rivals:
        return CallResult(label, call, interface, *own)
    best = min(rivals, key=lambda peer: _seconds(rivals[peer]))
    ratio = _seconds(rivals[best]) / seconds
    return CallResult(label, call, interface, *own, best, ratio, rivals[best][0].error)
