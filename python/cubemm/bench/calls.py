"""Times lists of Calls beside the roofline and the dense peers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from cubemm.bench.call import Call
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.interfaces import PYTHON_INTERFACES, time_call
from cubemm.bench.operands import active_groups
from cubemm.bench.peers.dense import DENSE_PEERS
from cubemm.bench.process import PeerProcess
from cubemm.bench.timing import Timing, median_ratio

# A peer is spared a call only if it would pass both limits. PyTorch's float16 can take minutes.
HOPELESS_SECONDS = 1
HOPELESS_RATIO = 20
_MOST_CORNER_OPERATIONS = 2 * 256**3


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
    """The best peer's time over cubemm's. Both allocate the output, and are called from Python."""
    peer_error: float | None = None
    hopeless_peers: Sequence[str] = ()
    """Those that take the call but were not timed on it."""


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
        for label, listed in labelled.items():
            calls = list(dict.fromkeys(listed))
            timings: dict[tuple[str, Call], list[Timing]] = {}
            limits: dict[Call, list[float]] = {}
            taken: dict[str, list[Call]] = {}
            for _ in range(rounds):
                for call in calls:
                    for interface in interfaces:
                        timings.setdefault((interface, call), []).append(time_call(interface, call))
                    # Shared memory's speed can halve within a second.
                    samples.append(Ceilings.sample())
                    limits.setdefault(call, []).append(_least_seconds(call, samples[-1]))
                for peer, process in processes.items():
                    if peer not in taken:
                        own = {call: timings[interfaces[0], call][0].seconds[0] for call in calls}
                        taken[peer] = process.call(worth_timing, peer, own)
                    for call, timing in process.call(_time_each, peer, taken[peer]).items():
                        timings.setdefault((peer, call), []).append(timing)
            yield [
                _result(label, call, interface, peers, timings, median(limits[call]))
                for call in listed
                for interface in interfaces
            ]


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


def _time_each(peer: str, calls: Sequence[Call]) -> dict[Call, Timing]:
    return {call: time_call(peer, call) for call in calls}


def _result(
    label: str,
    call: Call,
    interface: str,
    peers: Sequence[str],
    timings: Mapping[tuple[str, Call], Sequence[Timing]],
    least_seconds: float,
) -> CallResult:
    def seconds(contender: str) -> list[float]:
        return [timing.seconds[0] for timing in timings[contender, call]]

    own, error = median(seconds(interface)), timings[interface, call][0].error
    result = CallResult(label, call, interface, own * 1e6, least_seconds / own, error)
    if interface not in PYTHON_INTERFACES:
        return result
    takers = [peer for peer in peers if DENSE_PEERS[peer].takes(call)]
    result = replace(result, hopeless_peers=[p for p in takers if (p, call) not in timings])
    ratios = {
        p: median_ratio(seconds(p), seconds(interface)) for p in takers if (p, call) in timings
    }
    if not ratios:
        return result
    best = min(ratios, key=ratios.__getitem__)
    return replace(
        result, best_peer=best, ratio=ratios[best], peer_error=timings[best, call][0].error
    )
