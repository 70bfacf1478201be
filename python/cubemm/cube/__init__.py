"""Plan and check tilings on a model of the Ascend cube core. Nothing here has run on an NPU."""

from cubemm.cube._plan import BufferUse, Estimate, Finding, Plan, Simulation, plan, simulate
from cubemm.cube._problem import CHIPS, Problem, Tile, chip

__all__ = [
    "CHIPS",
    "BufferUse",
    "Estimate",
    "Finding",
    "Plan",
    "Problem",
    "Simulation",
    "Tile",
    "chip",
    "plan",
    "simulate",
]
