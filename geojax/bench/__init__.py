"""The throughput of geojax on the user's device."""

from geojax.bench.suite import Suite, run_suite
from geojax.bench.timing import Timing, measure
from geojax.bench.workload import Ceilings, measure_ceilings, memory_growth

__all__ = [
    "Ceilings",
    "Suite",
    "Timing",
    "measure",
    "measure_ceilings",
    "memory_growth",
    "run_suite",
]
