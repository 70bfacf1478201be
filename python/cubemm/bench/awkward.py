"""The awkward suite: extreme values beside ordinary ones, and rounding beside the exact mode."""

import fnmatch
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import cubemm
from cubemm._arrays import Array
from cubemm._tensor import BLOCK
from cubemm.bench import reference
from cubemm.bench.awkward_data import KINDS, ROW_STEP, Edit, Kind
from cubemm.bench.call import Call
from cubemm.bench.experts import Experts, Tokens, random_weights
from cubemm.bench.harness import Comparison, Runner, compare, seconds_for, worst_error
from cubemm.bench.report import collect_groups
from cubemm.bench.suite import Suite, option, some_of
from cubemm.bench.tensors import WEIGHT_FORMATS, stored_as
from cubemm.bench.workload import rounding_for
from cubemm.cli.options import positive
from cubemm.cli.report import collect, print_table

FINITE_TARGET = 1.3
NON_FINITE_ROW_TARGET = 3
"""Times the row's share of an ordinary call."""
_ROUNDING_TARGET = 1
ROUNDINGS = ("int8", *cubemm.FORMATS)

_ROUNDING = "rounding"
_DENSE = ("bfloat16", "float32")
_SIDES = range(4 * BLOCK, 8193)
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
class Awkward(Suite):
    """Tiny, huge and non-finite values beside ordinary ones, and rounding beside the exact mode."""

    kinds: Sequence[str] = option(
        ("*",), f"names or globs, such as 'w-*' or {_ROUNDING}; default: all", nargs="+"
    )
    weights: Sequence[str] = some_of(
        [*WEIGHT_FORMATS, *_DENSE], ["mxfp4", "mxfp8", "mxint8", *_DENSE]
    )
    inputs: Sequence[str] = _DENSE
    activations: Sequence[str] = ("exact", "int8")
    tokens: Sequence[int] = (1, 8, 256)
    side: int = option(1024, "N and K; default: 1024", type=positive)

    def main(self) -> None:
        if self.side not in _SIDES:
            raise ValueError(f"--side is {self.side}; expected {_SIDES[0]} to {_SIDES[-1]}")
        if self.side % (4 * BLOCK) and set(self.weights) & set(cubemm.GGUF_FORMATS):
            # GGUF rows are whole blocks, and a layer's down product has a K of a quarter of this.
            raise ValueError(f"--side is {self.side}; expected a multiple of {4 * BLOCK} for GGUF")
        if "same" in self.activations and not set(self.weights) <= set(WEIGHT_FORMATS):
            raise ValueError(
                "--activations same has dense weights; expected only MX or GGUF ones in --weights"
            )
        names = _matching(self.kinds)
        results = collect_groups([self._time_kind(name) for name in names if name != _ROUNDING])
        roundings = collect(self._time_roundings()) if _ROUNDING in names else []

        def print_tables() -> None:
            _print_worst("Time on awkward data over that on ordinary data:", results)
            _print_worst("Time with rounded activations over that of the exact mode:", roundings)

        self.report(print_tables, awkward=results, roundings=roundings)
        if wrong := [result for result in results if not (result.share_of_bound or 0) <= 1]:
            raise ValueError(f"{wrong[0].call} is outside the contract's bound on {wrong[0].kind}")

    def _time_kind(self, name: str) -> Iterator[AwkwardResult]:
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

    def _time_roundings(self) -> Iterator[AwkwardResult]:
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


def _matching(patterns: Sequence[str]) -> list[str]:
    names = [*KINDS, _ROUNDING]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise ValueError(f"--kinds has {pattern}; expected a match in {', '.join(names)}")
    return [name for name in names if any(fnmatch.fnmatch(name, p) for p in patterns)]


def _over_target(result: AwkwardResult) -> float:
    return result.timing.ratio / result.target


def _print_worst(title: str, results: Sequence[AwkwardResult]) -> None:
    if not results:
        return
    kinds: dict[str, list[AwkwardResult]] = {}
    for result in results:
        kinds.setdefault(result.kind, []).append(result)
    print(title)
    print_table([{"kind": kind} | _summary(cases) for kind, cases in kinds.items()])
    over = sum(_over_target(result) > 1 for result in results)
    print(f"{over} of {len(results)} cases are over their target.")


def _summary(cases: Sequence[AwkwardResult]) -> dict[str, object]:
    worst = max(cases, key=_over_target)
    summary = {
        "median": f"{median(case.timing.ratio for case in cases):.2f}x",
        "cases over\ntarget": sum(_over_target(case) > 1 for case in cases),
        "worst": f"{worst.timing.ratio:.2f}x",
        "its\ntarget": f"{worst.target:.2f}x",
        "its call": worst.call,
    }
    if shares := [case.share_of_bound for case in cases if case.share_of_bound is not None]:
        summary["largest error\nover its bound"] = f"{worst_error(shares):.3f}"
    return summary
