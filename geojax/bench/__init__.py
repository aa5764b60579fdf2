"""The throughput of geojax on the user's device."""

from geojax.bench.timing import Timing, measure
from geojax.bench.workload import memory_growth

__all__ = ["Timing", "measure", "memory_growth"]
