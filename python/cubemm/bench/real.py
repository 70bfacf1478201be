"""Times a trained model's expert layers beside the same shapes and routing on random data."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from cubemm._arrays import Array
from cubemm.bench.ceilings import evict_caches
from cubemm.bench.experts import Experts, Tokens, random_weights
from cubemm.bench.layer_check import LayerErrors, check_layer
from cubemm.bench.timing import compare
from cubemm.bench.workload import rounding_for

TARGET = 1.1
_DECODED_TOKENS = 12
_LEAST_BATCHES = 3


@dataclass(frozen=True)
class Setting:
    format: str
    x: str
    activations: str | None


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
    """For each stretch of the text, the median of its time over that on random data."""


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
    """Stretches of `count` tokens, spread over the text from its first token to its last."""
    starts = np.linspace(0, available - count, max(_LEAST_BATCHES, _DECODED_TOKENS // count))
    return [slice(start, start + count) for start in starts.astype(int)]


@dataclass(frozen=True)
class RealGrid:
    """Every combination of these is one case of each layer."""

    formats: Sequence[str] = ("mxfp4", "mxfp8")
    inputs: Sequence[str] = ("bfloat16",)
    activations: Sequence[str] = ("exact", "int8")
    tokens: Sequence[int] = (1, 512)

    def _settings(self, format: str) -> Iterator[Setting]:
        for x, mode in itertools.product(self.inputs, self.activations):
            yield Setting(format, x, rounding_for(mode, format))

    def time(self, index: int, experts: Experts, tokens: Tokens, rounds: int) -> list[RealResult]:
        sides = (experts, tokens), random_twin(experts, tokens)
        results = []
        for format in self.formats:
            packed = [weights.stored_as(format).packed() for weights, _ in sides]
            for setting, count in itertools.product(self._settings(format), self.tokens):
                layers = [weights.layer(setting.activations) for weights in packed]
                inputs = [given.stored_as(setting.x) for _, given in sides]
                out = np.ones_like(inputs[0].x[:count])
                # An even count gives each side the first turn equally often. A single token's
                # call is short and starts cold, so it needs more of them.
                pairs = (4 if count == 1 else 2) * math.ceil(rounds / 2)
                timed = []
                for rows in batches_of(count, len(tokens.x)):
                    real, random = (inputs[i][rows].through(layers[i], out) for i in (0, 1))
                    timed.append(compare([(real, random)] * pairs, before=evict_caches))
                ratios = [batch.ratio for batch in timed]
                own = fmean(batch.milliseconds for batch in timed)
                baseline = fmean(batch.baseline_milliseconds for batch in timed)
                results.append(
                    RealResult(index, setting, count, own, baseline, fmean(ratios), ratios)
                )
        return results

    def check(self, index: int, experts: Experts, tokens: Tokens) -> list[RealCheck]:
        """Apart from the timings, which NumPy's spinning BLAS threads would disturb."""
        batches = [rows for count in self.tokens for rows in batches_of(count, len(tokens.x))]
        checks = []
        for format in self.formats:
            stored = experts.stored_as(format)
            for setting in self._settings(format):
                given = tokens.stored_as(setting.x)
                errors = check_layer(stored, given, setting.activations, batches)
                checks.append(RealCheck(index, setting, errors))
        return checks
