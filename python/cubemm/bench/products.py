"""Times grouped products beside the peers and the roofline."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median

import cubemm
from cubemm.bench.ceilings import Ceilings, evict_caches
from cubemm.bench.contender import Allocating, Case, Preallocated, Timer, mapped, time_forms
from cubemm.bench.peers import Peer, peer_process
from cubemm.bench.timing import Timing, median_ratio, worst_error
from cubemm.bench.workload import Layer, rounding_for

OWN_NAMES = _OURS, _ALLOCATING, _UNPACKED = "cubemm", "cubemm, allocating", "unpacked"


@dataclass(frozen=True)
class Rival:
    weights: str
    """The form of them that it was fastest with."""
    milliseconds: float
    gops: float
    error: float
    allocates: bool
    ratio: float
    """Its time over cubemm's, on the same routing and with the same kind of output."""


@dataclass(frozen=True)
class ProductResult:
    model: str
    projection: str
    experts: int
    top_k: int
    n: int
    k: int
    format: str
    activations: str | None
    routing: str
    tokens: int
    kernel: str
    milliseconds: float
    gops: float
    roofline_share: float
    error: float
    rivals: dict[str, Rival]
    allocating_milliseconds: float | None
    """With a bfloat16 output that the call allocates. Timed only beside a rival that does so."""
    allocating_gops: float | None


@dataclass(frozen=True)
class Grid:
    """Every combination of these is one case."""

    models: Sequence[str] = ("gpt-oss-20b",)
    projections: Sequence[str] = ("gate_up",)
    formats: Sequence[str] = ("mxfp4",)
    activations: Sequence[str] = ("exact",)
    routings: Sequence[str] = ("even",)
    tokens: Sequence[int] = (1, 8, 32, 128, 512, 2048)
    peers: Sequence[Peer] = ()
    unpacked: bool = False
    rounds: int = 5
    max_bytes: float | None = None

    @property
    def case_count(self) -> int:
        layers = self.models, self.projections, self.formats
        return math.prod(map(len, (*layers, self.activations, self.routings, self.tokens)))

    def run(self, samples: list[Ceilings]) -> Iterator[ProductResult]:
        """Yields each case's result, and adds the ceilings that it measures to `samples`."""
        for names in itertools.product(self.models, self.projections, self.formats):
            yield from self._run_layer(*names, samples)

    def _run_layer(
        self, model: str, projection: str, format: str, samples: list[Ceilings]
    ) -> Iterator[ProductResult]:
        layer = Layer.of(model, projection, format, self.max_bytes)
        peers = [peer for peer in self.peers if format in peer.formats]
        packed = cubemm.pack(layer.weights())
        timers: dict[str, Timer] = {_OURS: partial(time_forms, {"packed": Preallocated(packed)})}
        if any(peer.allocates for peer in peers):
            timers[_ALLOCATING] = partial(time_forms, {"packed": Allocating(packed)})
        with ExitStack() as stack:
            timers |= {peer.name: stack.enter_context(peer_process(peer, layer)) for peer in peers}
            if self.unpacked:
                unpacked = Preallocated(mapped(layer.weights()))
                timers[_UNPACKED] = partial(time_forms, {"mapped": unpacked})
            for mode, routing, tokens in itertools.product(
                self.activations, self.routings, self.tokens
            ):
                case = Case(layer, tokens, routing, rounding_for(mode, format))
                yield self._measure(model, projection, case, timers, samples)

    def _take_turns(
        self, case: Case, timers: Mapping[str, Timer], samples: list[Ceilings]
    ) -> dict[str, tuple[str, Timing]]:
        """Each contender's fastest form of the weights, and its timing on seeds 0, 1, 2 and on."""
        calls = max(1, 8 // case.tokens)
        rounds: dict[str, list[dict[str, Timing]]] = {name: [] for name in timers}
        for first in range(0, self.rounds * calls, calls):
            samples.append(Ceilings.sample())
            for name, timer in timers.items():
                evict_caches()
                rounds[name].append(timer(case, range(first, first + calls)))
        return {name: _fastest_form(timings) for name, timings in rounds.items()}

    def _measure(
        self,
        model: str,
        projection: str,
        case: Case,
        timers: Mapping[str, Timer],
        samples: list[Ceilings],
    ) -> ProductResult:
        layer, timed = case.layer, self._take_turns(case, timers, samples)
        ours = timed.pop(_OURS)[1]
        allocating = timed.pop(_ALLOCATING)[1].seconds if _ALLOCATING in timed else []
        ceilings = Ceilings.median_of(samples[-self.rounds :])
        peak = ceilings.peak_for("bfloat16", layer.format, case.activations)
        batches = [case.batch(seed) for seed in range(len(ours.seconds))]
        limits = [max(b.operations / peak, b.bytes_moved / ceilings.bandwidth) for b in batches]

        def speed(seconds: Sequence[float]) -> tuple[float, float]:
            return median(seconds) * 1e3, batches[0].operations / median(seconds) / 1e9

        rivals = {}
        for name, (form, timing) in timed.items():
            allocates = any(peer.allocates for peer in self.peers if peer.name == name)
            ratio = median_ratio(timing.seconds, allocating if allocates else ours.seconds)
            rivals[name] = Rival(form, *speed(timing.seconds), timing.error, allocates, ratio)
        return ProductResult(
            *(model, projection, layer.experts, layer.top_k, layer.n, layer.k, layer.format),
            *(case.activations, case.routing, case.tokens),
            cubemm.kernel_name("bfloat16", layer.format, case.activations),
            *speed(ours.seconds),
            median_ratio(limits, ours.seconds),
            ours.error,
            rivals,
            *(speed(allocating) if allocating else (None, None)),
        )


def _fastest_form(rounds: Sequence[Mapping[str, Timing]]) -> tuple[str, Timing]:
    joined = {
        form: Timing(
            [seconds for timings in rounds for seconds in timings[form].seconds],
            worst_error(timings[form].error for timings in rounds),
        )
        for form in rounds[0]
    }
    return min(joined.items(), key=lambda item: median(item[1].seconds))
