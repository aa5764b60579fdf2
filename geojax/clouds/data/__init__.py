"""Point clouds from files, from the cosmology benchmark and from a built-in simulation."""

from geojax.clouds.data.cloud import Cloud, Fields
from geojax.clouds.data.files import default_layout, read_clouds, read_splits
from geojax.clouds.data.layout import Layout
from geojax.clouds.data.simulation import simulate
from geojax.clouds.data.splits import Splits, split

__all__ = [
    "Cloud",
    "Fields",
    "Layout",
    "Splits",
    "default_layout",
    "read_clouds",
    "read_splits",
    "simulate",
    "split",
]
