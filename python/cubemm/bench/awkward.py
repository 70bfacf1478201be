"""Times calls on awkward data beside ordinary data, and rounding options beside the exact mode."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array
from cubemm.bench import reference
from cubemm.bench.awkward_data import KINDS, ROW_STEP, Edit, Kind
from cubemm.bench.call import Call
from cubemm.bench.experts import Experts, Tokens, random_weights, stored_as
from cubemm.bench.timing import Comparison, Runner, compare, seconds_for
from cubemm.bench.workload import rounding_for

FINITE_TARGET = 1.3
NON_FINITE_ROW_TARGET = 3
"""Times the row's share of an ordinary call."""
_ROUNDING_TARGET = 1
ROUNDINGS = ("int8", *cubemm.FORMATS)

_EXPERTS, _TOP_K = 4, 2
_LONGER = 4
_SECONDS_A_ROUND, _MOST_PAIRS_A_ROUND = 4e-4, 8
# Few enough that NumPy's BLAS starts no threads, which would spin beside the next timing.
_CHECKED_ROWS, _CHECKED_COLUMNS = 2, 16


@dataclass(frozen=True)
class AwkwardResult:
    kind: str
    call: Call
    """In a "moe" call each token takes two of the experts."""
    timing: Comparison
    target: float
    """The most that the ratio should be."""
    share_of_bound: float | None = None
    """The largest error of the first few outputs, over the contract's bound. Layers have none."""


def target_for(kind: Kind, call: Call) -> float:
    if not kind.non_finite:
        return FINITE_TARGET
    rows = call.m if kind.x else call.n
    return 1 + (NON_FINITE_ROW_TARGET - 1) * math.ceil(rows / ROW_STEP) / rows


def _edited(values: Array, edit: Edit | None) -> Array:
    return edit(values) if edit else values


def _share_of_bound(y: Array, x: Array, w: Any, call: Call) -> float:
    with np.errstate(invalid="ignore"):
        a = reference.rounded(x[:_CHECKED_ROWS], call.activations)
        b = reference.exact(w[:_CHECKED_COLUMNS])
        expected, bound = reference.product(a, b)
        if call.x == "bfloat16" and not call.activations:
            bound += reference.subnormal_terms(a, b)
        if call.w == "bfloat16":
            bound += reference.subnormal_terms(b, a).T
    return reference.share_of_bound(y[:_CHECKED_ROWS, :_CHECKED_COLUMNS], expected, bound)


class _Linear:
    """The operands of `linear` for one kind of data and one type of weights."""

    def __init__(self, kind: Kind, weights: str, side: int) -> None:
        values = random_weights(np.random.default_rng(0), side, side)
        self.w = stored_as(_edited(values, kind.w), weights)
        self._packed = cubemm.pack(self.w)

    def runner(self, call: Call, x: Array, out: Array) -> Runner:
        w = self._packed if call.packed else self.w
        return partial(cubemm.linear, x, w, activations=call.activations, out=out)


class _Layer:
    """The same for `MoE`. I is a quarter of H, so that a call costs about what `linear` does."""

    def __init__(self, kind: Kind, weights: str, side: int) -> None:
        rng, inner = np.random.default_rng(0), side // 4
        gate_up = _edited(random_weights(rng, _EXPERTS, 2 * inner, side), kind.w)
        down = _edited(random_weights(rng, _EXPERTS, side, inner), kind.w)
        zeros = np.zeros((_EXPERTS, inner), np.float32)
        halves = _edited(zeros, kind.gate_sums), zeros
        bias = np.stack(halves, axis=2 if kind.gate == "gpt_oss" else 1).reshape(_EXPERTS, -1)
        self._experts = Experts(gate_up, down, str(kind.gate), None, bias).stored_as(weights)
        self._packed = self._experts.packed()

    def runner(self, call: Call, x: Array, out: Array) -> Runner:
        ids = (np.arange(len(x))[:, None] + np.arange(_TOP_K)) % _EXPERTS
        tokens = Tokens(x, ids, np.full(ids.shape, 1 / _TOP_K, np.float32))
        layer = (self._packed if call.packed else self._experts).layer(call.activations)
        return tokens.through(layer, out)


@dataclass(frozen=True)
class AwkwardGrid:
    """Every combination of these, with packed and unpacked weights, is one case of each kind."""

    weights: Sequence[str] = ("mxfp4", "mxfp8", "mxint8", "bfloat16", "float32")
    inputs: Sequence[str] = ("bfloat16", "float32")
    activations: Sequence[str] = ("exact", "int8")
    tokens: Sequence[int] = (1, 8, 256)
    side: int = 1024
    rounds: int = 5

    def time_kind(self, name: str) -> Iterator[AwkwardResult]:
        kind = KINDS[name]
        make = _Layer if kind.gate else _Linear
        ordinary_x = self._x()
        awkward_x = _edited(ordinary_x, kind.x)
        for weights in self.weights:
            ordinary = make(Kind(gate=kind.gate), weights, self.side)
            awkward = make(kind, weights, self.side) if kind.w or kind.gate_sums else ordinary
            roundings = [rounding_for(mode, weights) for mode in self.activations]
            for call in self._calls(weights, roundings, is_layer=bool(kind.gate)):
                x, usual_x = (stored_as(rows[: call.m], call.x) for rows in (awkward_x, ordinary_x))
                out = np.ones(x.shape, np.float32)
                run, target = awkward.runner(call, x, out), target_for(kind, call)
                timing = self._compare(run, ordinary.runner(call, usual_x, out), target)
                share = None
                if isinstance(awkward, _Linear):
                    share = _share_of_bound(run(), x, awkward.w, call)
                yield AwkwardResult(name, call, timing, target, share)

    def time_roundings(self) -> Iterator[AwkwardResult]:
        """On ordinary data. An option that rounds should never be slower than not rounding."""
        rows = self._x()
        for weights in self.weights:
            operands = _Linear(Kind(), weights, self.side)
            for call in self._calls(weights, ROUNDINGS, is_layer=False):
                x = stored_as(rows[: call.m], call.x)
                out = np.ones(x.shape, np.float32)
                run, exact = (
                    operands.runner(c, x, out) for c in (call, replace(call, activations=None))
                )
                timing = self._compare(run, exact, _ROUNDING_TARGET)
                yield AwkwardResult(
                    f"{call.activations} x, {weights} w", call, timing, _ROUNDING_TARGET
                )

    def _x(self) -> Array:
        return np.random.default_rng(1).standard_normal((max(self.tokens), self.side), np.float32)

    def _calls(
        self, weights: str, roundings: Sequence[str | None], is_layer: bool
    ) -> Iterator[Call]:
        operation, n, groups = (
            ("moe", self.side // 4, _EXPERTS) if is_layer else ("linear", self.side, 1)
        )
        for packed, x, rounding, m in itertools.product(
            (True, False), self.inputs, roundings, self.tokens
        ):
            yield Call(operation, x, weights, m, n, self.side, groups, "NT", packed, rounding)

    def _compare(self, run: Runner, baseline: Runner, target: float) -> Comparison:
        """Short calls get more pairs, since a stray interrupt weighs more on them.

        Among thousands of cases some pass the target by chance. Those that do are timed again at
        greater length, and the second timing stands, whatever it is.
        """
        run()
        count = min(math.ceil(_SECONDS_A_ROUND / seconds_for(baseline)), _MOST_PAIRS_A_ROUND)
        pairs = [(run, baseline)] * (count * self.rounds)
        first = compare(pairs)
        return first if first.ratio <= target else compare(pairs * _LONGER)
