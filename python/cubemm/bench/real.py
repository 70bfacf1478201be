"""The real suite: a trained model's expert layers beside the same shapes on random data."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np

from cubemm._arrays import Array
from cubemm.bench.ceilings import evict_caches
from cubemm.bench.experts import Experts, Tokens, random_weights
from cubemm.bench.harness import compare, worst_error
from cubemm.bench.layer_check import LayerErrors, check_layer
from cubemm.bench.report import collect_groups
from cubemm.bench.suite import Suite, option, some_of
from cubemm.bench.workload import rounding_for
from cubemm.cli.report import print_table

_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
TARGET = 1.1
_DECODED_TOKENS = 12
_LEAST_BATCHES = 3


@dataclass(frozen=True)
class Setting:
    format: str
    x: str
    activations: str | None

    def __str__(self) -> str:
        return f"{self.format}, {self.x} x, {self.activations or 'exact'}"


@dataclass(frozen=True)
class RealResult:
    layer: int
    setting: Setting
    tokens: int
    milliseconds: float
    random_milliseconds: float
    ratio: float
    """The mean of `batch_ratios`. A median would hide an expert that only some tokens choose."""
    batch_ratios: list[float]
    """For each batch from the text, the median of its time over that on random data."""


@dataclass(frozen=True)
class RealCheck:
    layer: int
    setting: Setting
    errors: LayerErrors


@functools.lru_cache(maxsize=2)
def _random_weights(shape: tuple[int, ...]) -> Array:
    return random_weights(np.random.default_rng(shape), *shape)


def random_twin(experts: Experts, tokens: Tokens) -> tuple[Experts, Tokens]:
    """The same shapes, gate and routing, with normal weights and activations and zero biases."""
    biases = {
        name: np.zeros_like(bias)
        for name in ("gate_up_bias", "down_bias")
        if (bias := getattr(experts, name)) is not None
    }
    gate_up, down = (_random_weights(w.shape) for w in (experts.gate_up, experts.down))
    x = np.random.default_rng(0).standard_normal(tokens.x.shape, np.float32)
    return replace(experts, gate_up=gate_up, down=down, **biases), replace(tokens, x=x)


def batches_of(count: int, available: int) -> list[slice]:
    """Batches of `count` consecutive tokens, spread over the text from its start to its end."""
    starts = np.linspace(0, available - count, max(_LEAST_BATCHES, _DECODED_TOKENS // count))
    return [slice(start, start + count) for start in starts.astype(int)]


@dataclass(frozen=True)
class Real(Suite):
    """A trained model's expert layers beside the same shapes on random data."""

    model: str = option(_MODEL, f"a transformers MoE, by folder or name; default: {_MODEL}")
    layers: Sequence[int] = option((), "counted from 0; default: all", nargs="+", type=int)
    formats: Sequence[str] = ("mxfp4", "mxfp8")
    inputs: Sequence[str] = some_of(["bfloat16", "float32"], ["bfloat16"])
    activations: Sequence[str] = ("exact", "int8")
    tokens: Sequence[int] = (1, 512)

    def main(self) -> None:
        from cubemm.bench.capture import capture

        layers = capture(self.model, max(self.tokens))
        chosen = self.layers or range(len(layers))
        if absent := [index for index in chosen if index not in range(len(layers))]:
            raise ValueError(f"--layers has {absent[0]}; expected 0 to {len(layers) - 1}")
        results = collect_groups([self._time(index, *layers[index]) for index in chosen])
        checks = collect_groups([self._check(index, *layers[index]) for index in chosen])
        tables = functools.partial(_print_tables, results, checks)
        self.report(tables, model=self.model, layers=results, checks=checks)
        if wrong := [check for check in checks if not check.errors.matches]:
            raise ValueError(f"layer {wrong[0].layer} does not match float64 ({wrong[0].setting})")

    def _settings(self, format: str) -> Iterator[Setting]:
        for x, mode in itertools.product(self.inputs, self.activations):
            yield Setting(format, x, rounding_for(mode, format))

    def _time(self, index: int, experts: Experts, tokens: Tokens) -> Iterator[RealResult]:
        sides = (experts, tokens), random_twin(experts, tokens)
        for format in self.formats:
            packed = [weights.stored_as(format).packed() for weights, _ in sides]
            for setting, count in itertools.product(self._settings(format), self.tokens):
                layers = [weights.layer(setting.activations) for weights in packed]
                inputs = [given.stored_as(setting.x) for _, given in sides]
                out = np.ones_like(inputs[0].x[:count])
                # An even count gives each side the first turn equally often. A single token's
                # call is short and starts cold, so it needs more of them.
                pairs = (4 if count == 1 else 2) * math.ceil(self.rounds / 2)
                timed = []
                for rows in batches_of(count, len(tokens.x)):
                    real, random = (inputs[i][rows].through(layers[i], out) for i in (0, 1))
                    timed.append(compare([(real, random)] * pairs, before=evict_caches))
                ratios = [batch.ratio for batch in timed]
                own = fmean(batch.milliseconds for batch in timed)
                baseline = fmean(batch.baseline_milliseconds for batch in timed)
                yield RealResult(index, setting, count, own, baseline, fmean(ratios), ratios)

    def _check(self, index: int, experts: Experts, tokens: Tokens) -> Iterator[RealCheck]:
        """Apart from the timings, which NumPy's spinning BLAS threads would disturb."""
        batches = [rows for count in self.tokens for rows in batches_of(count, len(tokens.x))]
        for format in self.formats:
            stored = experts.stored_as(format)
            for setting in self._settings(format):
                given = tokens.stored_as(setting.x)
                errors = check_layer(stored, given, setting.activations, batches)
                yield RealCheck(index, setting, errors)


def _print_tables(results: Sequence[RealResult], checks: Sequence[RealCheck]) -> None:
    rows: dict[object, dict[str, object]] = {}
    columns: dict[str, list[RealResult]] = {}
    for result in results:
        heading = f"{result.setting}, {result.tokens} tokens".replace(", ", "\n")
        rows.setdefault(result.layer, {})[heading] = f"{result.ratio:.2f}x"
        columns.setdefault(heading, []).append(result)
    for heading, column in columns.items():
        summary = {
            "median": f"{median(r.ratio for r in column):.2f}x",
            "worst": f"{max(r.ratio for r in column):.2f}x",
            "worst batch": f"{max(max(r.batch_ratios) for r in column):.2f}x",
            "random data": f"{median(r.random_milliseconds for r in column):.2f} ms",
        }
        for name, figure in summary.items():
            rows.setdefault(name, {})[heading] = figure
    print("A layer's time on its real weights and activations, over that on random data:")
    print_table([{"layer": layer} | row for layer, row in rows.items()])
    over = sum(result.ratio > TARGET for result in results)
    print(f"{over} of {len(results)} cases are over the target of {TARGET}x.")
    settings = dict.fromkeys(check.setting for check in checks)
    print_table([_errors_row(s, [c.errors for c in checks if c.setting == s]) for s in settings])


def _errors_row(setting: Setting, errors: Sequence[LayerErrors]) -> dict[str, object]:
    return {
        "against float64": setting,
        "gate/up error\nover its bound": f"{worst_error(e.gate_up for e in errors):.3f}",
        "down error\nover its bound": f"{worst_error(e.down for e in errors):.3f}",
        "layer's error,\nworst token": f"{worst_error(e.layer for e in errors):.0e}",
    }
