"""The projection and models suites: grouped products beside the peers and the roofline."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import cubemm
from cubemm.bench.ceilings import Ceilings, evict_caches
from cubemm.bench.contender import Case, GroupedLinear, Timer, time_forms
from cubemm.bench.harness import join_rounds, median_ratio, take_turns
from cubemm.bench.peers import PACKAGES, Peer, installed_names, peer_process
from cubemm.bench.peers.dense import DENSE_PACKAGES
from cubemm.bench.peers.ggml_library import GGML_TYPES
from cubemm.bench.suite import Suite, option, some_of
from cubemm.bench.tensors import WEIGHT_FORMATS, mapped
from cubemm.bench.workload import MODELS, PROJECTIONS, ROUTINGS, TOKEN_COUNTS, Layer, rounding_for
from cubemm.cli.options import check_peers, positive, token_count
from cubemm.cli.report import collect, print_table

_OURS, _ALLOCATING, _UNPACKED = "cubemm", "cubemm, allocating", "unpacked"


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
class Grid(Suite):
    """Every combination of these is one case."""

    models: Sequence[str] = some_of(MODELS, ["gpt-oss-20b"])
    projections: Sequence[str] = some_of(PROJECTIONS, ["gate_up"])
    formats: Sequence[str] = some_of(WEIGHT_FORMATS, ["mxfp4"])
    activations: Sequence[str] = some_of(["exact", "same", "int8", *cubemm.FORMATS], ["exact"])
    routings: Sequence[str] = some_of(ROUTINGS, ["even"])
    tokens: Sequence[int] = option(TOKEN_COUNTS, nargs="+", type=token_count)
    unpacked: bool = option(False, "also time mapped, unpacked weights", action="store_true")
    max_mib: int | None = option(None, "drop experts to fit the weights in this", type=positive)
    peers: Sequence[str] | None = option(
        (),
        "default: those installed, in projection and dense; give no name to time none",
        nargs="*",
        choices=list(dict.fromkeys([*PACKAGES, *DENSE_PACKAGES])),
    )
    ggml: Sequence[str] = option(
        (),
        "also time a llama.cpp or ik_llama.cpp build, by its folder or library; repeatable",
        action="append",
        metavar="NAME=PATH",
    )

    def main(self) -> None:
        peers = _choose_peers(self.peers, self.ggml)
        if self.ggml and not GGML_TYPES.keys() & self.formats:
            raise ValueError(
                f"--formats has none that --ggml takes; expected {' or '.join(GGML_TYPES)}"
            )
        builds = {
            peer.name: peer.describe(formats)
            for peer in peers
            if (formats := [format for format in self.formats if format in peer.formats])
        }
        absent = [name for name in PACKAGES if name not in (*installed_names(), *builds)]
        layers = self.models, self.projections, self.formats
        count = math.prod(map(len, (*layers, self.activations, self.routings, self.tokens)))
        samples: list[Ceilings] = []
        results = collect(self.run(samples, peers), count)

        def print_tables() -> None:
            print_products(results)
            for name, build in builds.items():
                print(f"{name}: {build}")
            if absent and not self.ggml:
                print(f"Peers not installed: {', '.join(absent)}; --ggml takes a build of your own")

        sections = {"products": results, "peers": builds, "peers_not_installed": absent}
        self.report(print_tables, ceilings=Ceilings.median_of(samples), **sections)
        self._draw(results, builds)

    def _draw(self, results: Sequence[ProductResult], builds: Mapping[str, str]) -> None:
        """Only the projection suite has a chart."""

    def run(self, samples: list[Ceilings], peers: Sequence[Peer] = ()) -> Iterator[ProductResult]:
        """Yields each case's result, and adds the ceilings that it measures to `samples`."""
        for names in itertools.product(self.models, self.projections, self.formats):
            layer = Layer.of(*names, self.max_mib)
            takers = [peer for peer in peers if layer.format in peer.formats]
            yield from self._run_layer(names[:2], layer, takers, samples)

    def _run_layer(
        self, names: tuple[str, str], layer: Layer, peers: Sequence[Peer], samples: list[Ceilings]
    ) -> Iterator[ProductResult]:
        packed = cubemm.pack(layer.weights())
        timers: dict[str, Timer] = {_OURS: partial(time_forms, {"packed": GroupedLinear(packed)})}
        if allocators := {peer.name for peer in peers if peer.allocates}:
            timers[_ALLOCATING] = partial(time_forms, {"packed": GroupedLinear(packed, True)})
        with ExitStack() as stack:
            timers |= {peer.name: stack.enter_context(peer_process(peer, layer)) for peer in peers}
            if self.unpacked:
                unpacked = GroupedLinear(mapped(layer.weights()))
                timers[_UNPACKED] = partial(time_forms, {"mapped": unpacked})
            for mode, routing, tokens in itertools.product(
                self.activations, self.routings, self.tokens
            ):
                case = Case(layer, tokens, routing, rounding_for(mode, layer.format))
                yield self._measure(names, case, timers, allocators, samples)

    def _measure(
        self,
        names: tuple[str, str],
        case: Case,
        timers: Mapping[str, Timer],
        allocators: set[str],
        samples: list[Ceilings],
    ) -> ProductResult:
        """Every call has its own routing, from seed 0 on. A contender's fastest form counts."""
        layer, calls = case.layer, max(1, 8 // case.tokens)
        seeds = [range(index * calls, (index + 1) * calls) for index in range(self.rounds)]
        turns = {name: partial(timer, case) for name, timer in timers.items()}
        timed = {}
        for name, rounds in take_turns(turns, seeds, before=evict_caches, samples=samples).items():
            timed[name] = min(join_rounds(rounds).items(), key=lambda form: median(form[1].seconds))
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
            allocates = name in allocators
            ratio = median_ratio(timing.seconds, allocating if allocates else ours.seconds)
            rivals[name] = Rival(form, *speed(timing.seconds), timing.error, allocates, ratio)
        return ProductResult(
            *(*names, layer.experts, layer.top_k, layer.n, layer.k, layer.format),
            *(case.activations, case.routing, case.tokens),
            cubemm.kernel_name("bfloat16", layer.format, case.activations),
            *speed(ours.seconds),
            median_ratio(limits, ours.seconds),
            ours.error,
            rivals,
            *(speed(allocating) if allocating else (None, None)),
        )


@dataclass(frozen=True)
class Projection(Grid):
    """gpt-oss-20b's gate/up projection beside the peers (the default)."""

    activations: Sequence[str] = ("exact", "int8")
    peers: Sequence[str] | None = None
    chart: Path | None = option(None, "an .svg or .png; needs matplotlib", type=Path)  # noqa: RUF009

    def _draw(self, results: Sequence[ProductResult], builds: Mapping[str, str]) -> None:
        if self.chart:
            from cubemm.bench.charts import draw_products

            draw_products(results, builds, self.chart)


@dataclass(frozen=True)
class Models(Grid):
    """Every model, projection and routing."""

    models: Sequence[str] = tuple(MODELS)
    projections: Sequence[str] = PROJECTIONS
    formats: Sequence[str] = ("mxfp4", "mxfp8")
    activations: Sequence[str] = ("exact", "same")
    routings: Sequence[str] = ROUTINGS


def _choose_peers(packages: Sequence[str] | None, ggml: Sequence[str]) -> list[Peer]:
    """A build that --ggml names takes the place of an installed peer of that name."""
    builds: dict[str, Peer] = {}
    for argument in ggml:
        name, _, path = argument.partition("=")
        if not (name and path and name.isprintable()):
            raise ValueError(f"--ggml is {argument!r}; expected NAME=PATH")
        if name in (*builds, _OURS, _ALLOCATING, _UNPACKED, "torch"):
            raise ValueError(f"--ggml has the name {name}; expected one that no contender has")
        builds[name] = Peer.ggml(name, Path(path).expanduser())
    chosen = dict.fromkeys(installed_names() if packages is None else packages)
    names = [name for name in chosen if name not in builds]
    check_peers(names, installed_names())
    return [*map(Peer.installed, names), *builds.values()]


def print_products(results: Sequence[ProductResult]) -> None:
    labels = [
        {
            "model": result.model,
            "projection": result.projection,
            "experts": result.experts,
            "N x K": f"{result.n}x{result.k}",
            "weights": result.format,
            "activations": result.activations or "exact",
            "routing": result.routing,
            "kernel": result.kernel,
        }
        for result in results
    ]
    shared = {k: v for k, v in labels[0].items() if all(row[k] == v for row in labels)}
    print(", ".join(f"{heading}: {value}" for heading, value in shared.items()))
    print_table(
        [
            {k: v for k, v in label.items() if k not in shared} | _figures(result)
            for label, result in zip(labels, results, strict=True)
        ]
    )
    shares = [result.roofline_share for result in results]
    print(f"Roofline share: geometric mean {geometric_mean(shares):.0%}, lowest {min(shares):.0%}")
    for name in dict.fromkeys(name for result in results for name in result.rivals):
        ratios = [result.rivals[name].ratio for result in results if name in result.rivals]
        mean = geometric_mean(ratios)
        print(f"Against {name}: geometric mean {mean:.2f}x, lowest {min(ratios):.2f}x")


def _figures(result: ProductResult) -> dict[str, object]:
    figures: dict[str, object] = {
        "tokens": result.tokens,
        "ms": f"{result.milliseconds:.2f}",
        "GOP/s": f"{result.gops:.0f}",
        "roofline": f"{result.roofline_share:.0%}",
        "error": f"{result.error:.0e}",
    }
    if result.allocating_milliseconds:
        figures["allocating\nms"] = f"{result.allocating_milliseconds:.2f}"
    for name, rival in result.rivals.items():
        figures[f"{name}\nms"] = f"{rival.milliseconds:.2f}"
        figures[f"{name}\nover {'allocating' if rival.allocates else 'ours'}"] = (
            f"{rival.ratio:.2f}x"
        )
        figures[f"{name}\nweights"] = rival.weights
        figures[f"{name}\nerror"] = f"{rival.error:.0e}"
    return figures
