"""Times grouped products beside the peers and the roofline."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median

import cubemm
from cubemm.bench.ceilings import Ceilings
from cubemm.bench.contender import Case, Cubemm, time_case
from cubemm.bench.peers import PEERS, peer_process
from cubemm.bench.timing import Timing, worst_error
from cubemm.bench.workload import Layer, rounding_for

Timer = Callable[[Case, Sequence[int]], Timing]


@dataclass(frozen=True)
class Rival:
    milliseconds: float
    error: float
    ratio: float
    """Its time over cubemm's, on the same routing."""


@dataclass(frozen=True)
class ProductResult:
    model: str
    projection: str
    experts: int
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


@dataclass(frozen=True)
class Grid:
    """Every combination of these is one case."""

    models: Sequence[str] = ("gpt-oss-20b",)
    projections: Sequence[str] = ("gate_up",)
    formats: Sequence[str] = ("mxfp4",)
    activations: Sequence[str] = ("exact",)
    routings: Sequence[str] = ("even",)
    tokens: Sequence[int] = (1, 8, 32, 128, 512, 2048)
    peers: Sequence[str] = ()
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
        with ExitStack() as stack:
            ours: Timer = partial(time_case, Cubemm(layer))
            rivals: dict[str, Timer] = {
                name: stack.enter_context(peer_process(name, layer))
                for name in self.peers
                if PEERS[name].takes(layer)
            }
            if self.unpacked:
                rivals["unpacked"] = partial(time_case, Cubemm(layer, packed=False))
            for mode, routing, tokens in itertools.product(
                self.activations, self.routings, self.tokens
            ):
                case = Case(layer, tokens, routing, rounding_for(mode, format))
                yield self._measure(model, projection, case, ours, rivals, samples)

    def _measure(
        self,
        model: str,
        projection: str,
        case: Case,
        ours: Timer,
        rivals: Mapping[str, Timer],
        samples: list[Ceilings],
    ) -> ProductResult:
        calls = max(1, 8 // case.tokens)
        seeds = range(self.rounds * calls)
        timers = [ours, *rivals.values()]
        seconds: list[list[float]] = [[] for _ in timers]
        errors = [0.0 for _ in timers]
        for first in seeds[::calls]:
            samples.append(Ceilings.sample())
            for index, timer in enumerate(timers):
                timing = timer(case, seeds[first : first + calls])
                seconds[index] += timing.seconds
                errors[index] = worst_error([timing.error, errors[index]])

        ceilings = Ceilings.median_of(samples[-self.rounds :])
        peak = ceilings.peak_for("bfloat16", case.layer.format, case.activations)
        batches = [case.batch(seed) for seed in seeds]
        limits = [max(b.operations / peak, b.bytes_moved / ceilings.bandwidth) for b in batches]

        def over_ours(times: list[float]) -> float:
            return median(time / own for time, own in zip(times, seconds[0], strict=True))

        return ProductResult(
            model,
            projection,
            case.layer.experts,
            case.layer.format,
            case.activations,
            case.routing,
            case.tokens,
            cubemm.kernel_name("bfloat16", case.layer.format, case.activations),
            median(seconds[0]) * 1e3,
            over_ours([batch.operations for batch in batches]) / 1e9,
            over_ours(limits),
            errors[0],
            {
                name: Rival(median(times) * 1e3, error, over_ours(times))
                for name, times, error in zip(rivals, seconds[1:], errors[1:], strict=True)
            },
        )
