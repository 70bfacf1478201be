"""Plans, simulations and their results."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from cubemm import _core
from cubemm._arrays import dtype_name
from cubemm.cube import _problem
from cubemm.cube._problem import Problem, Tile
from cubemm.cube._svg import draw_tiles

MOST_LISTED_TILES = 100_000
T = TypeVar("T")


class BufferUse(NamedTuple):
    used: int
    capacity: int


@dataclass(frozen=True)
class Estimate:
    """From a timeline of the pipes, and not from a measurement. `seconds` includes the launch.

    `busy_seconds` has each pipe of the slowest core, and `bottleneck` names the busiest.
    """

    seconds: float
    tflops: float
    bottleneck: str
    busy_seconds: dict[str, float]
    core_seconds: tuple[float, ...]
    l2_miss_share: float


class Finding(NamedTuple):
    """A fault that the checker found `repeats` times. `text` names both operations and lines."""

    fault: str
    buffer: str
    repeats: int
    text: str


def _estimate(fields: dict[str, Any], multiply_adds: float) -> Estimate:
    tflops = 2e-12 * multiply_adds / fields["seconds"] if multiply_adds else 0.0
    return Estimate(tflops=tflops, **fields)


class _Native(Generic[T]):
    """Holds a C++ object, which a pickled copy makes again if it ever needs it."""

    def __init__(self, make: Callable[..., T], *arguments: Any) -> None:
        self._make, self._arguments = make, arguments
        self._made: T | None = None

    def get(self) -> T:
        if self._made is None:
            self._made = self._make(*self._arguments)
        return self._made

    def __reduce__(self) -> tuple[Any, ...]:
        return _Native, (self._make, *self._arguments)


def _search(problem: Problem, chip: dict[str, Any], given: dict[str, int]) -> _core.CubePlan:
    fields = {
        name: dtype_name(value) if name.endswith("dtype") and value is not None else value
        for name, value in vars(problem).items()
    }
    return _core.cube_plan(fields, chip, given)


def _run(plan: _Native[_core.CubePlan], seed: int) -> _core.CubeSimulation:
    return plan.get().simulate(seed)


class Plan:
    """A legal tiling. If `is_sampled`, its estimate is scaled up from the first rounds of tiles."""

    def __init__(self, problem: Problem, chip: dict[str, Any], given: dict[str, int]) -> None:
        self.problem = problem
        self.chip = chip
        self._native = _Native(_search, problem, dict(chip), given)
        native = self._native.get()
        self.params = dict(native.params())
        self.buffers = {name: BufferUse(used, size) for name, used, size in native.buffers()}
        self.estimate = _estimate(native.estimate(), native.multiply_adds())
        self.is_sampled = native.is_sampled
        self.tile_count = native.tile_count

    def __repr__(self) -> str:
        return f"Plan({self.problem}, chip={self.chip['name']!r}, params={self.params})"

    def tiles(self) -> list[Tile]:
        """In the scheduler's order, without the empty pieces of a split last round."""
        if self.tile_count > MOST_LISTED_TILES:
            raise ValueError(
                f"the plan has {self.tile_count} tiles; expected at most {MOST_LISTED_TILES} "
                "to list or draw"
            )
        cores = self.chip["cores"]
        tiles = (
            Tile(place % cores, place // cores, *tile)
            for place, tile in enumerate(self._native.get().tiles())
        )
        return [tile for tile in tiles if tile.rows and tile.cols]

    def svg(self) -> str:
        """The tiles of C, coloured by core and labelled with their order."""
        problem = self.problem
        title = (
            f"{problem.m} x {problem.n} x {problem.k} {dtype_name(problem.dtype)} on "
            f"{self.chip['name']}: tiles of {self.params['mL1']} x {self.params['nL1']}"
        )
        noun = "batch" if problem.offs is None and problem.sizes is None else "group"
        return draw_tiles(self.tiles(), title, noun)

    def simulate(self, seed: int = 0) -> "Simulation":
        """Runs the tiling with every check, on generated operands whose sums are exact."""
        if not 0 <= operator.index(seed) < 2**32:
            raise ValueError(f"seed is {seed}; expected 0 to {2**32 - 1}")
        return Simulation(self, seed)


class Simulation:
    """`mismatches` counts the elements of C that differ from the CPU library's."""

    def __init__(self, plan: Plan, seed: int) -> None:
        self.plan = plan
        self._native = _Native(_run, plan._native, seed)
        native = self._native.get()
        self.findings = [Finding(*finding) for finding in native.findings()]
        self.mismatches = native.mismatches
        self.ok = not self.findings and not self.mismatches
        self.estimate = _estimate(native.estimate(), plan._native.get().multiply_adds())

    def __repr__(self) -> str:
        return f"Simulation(findings={self.findings}, mismatches={self.mismatches})"

    def trace(self) -> bytes:
        """The estimated timeline as Chrome trace JSON, which Perfetto opens."""
        return self._native.get().trace()


def plan(problem: Problem, chip: str | Mapping[str, Any] | None = None, **params: int) -> Plan:
    """Searches for a good legal tiling that has the given `params`, such as `baseM=128`.

    `chip` is a name, or what `chip()` returns. It defaults to the 950 for MX types, and otherwise
    to the 910b2.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem is a {type(problem).__name__}; expected a Problem")
    if chip is None:
        chip = problem.default_chip
    if isinstance(chip, str):
        chip = _problem.chip(chip)
    if not isinstance(chip, Mapping) or chip.keys() != _problem.chip("950").keys():
        raise TypeError(f"chip is {chip!r}; expected a name, or the result of cube.chip")
    return Plan(problem, dict(chip), params)


def simulate(
    problem: Problem, chip: str | Mapping[str, Any] | None = None, *, seed: int = 0, **params: int
) -> Simulation:
    """Plans what `params` leave open, and runs the tiling with every check."""
    return plan(problem, chip, **params).simulate(seed)
