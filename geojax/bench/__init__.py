"""The throughput of geojax on the user's device."""

from geojax.bench.timing import Timing, measure

__all__ = ["Timing", "measure"]
