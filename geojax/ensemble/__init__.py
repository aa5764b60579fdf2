"""The one training loop: any Linen model and optax optimiser, as an ensemble over seeds."""

from geojax.ensemble.data import PerMember, PerSeed, Stream
from geojax.ensemble.member import Member, mse
from geojax.ensemble.observers import Monitor, Progress, Series, Validation
from geojax.ensemble.run import Run
from geojax.ensemble.training import fit, load

__all__ = [
    "Member",
    "Monitor",
    "PerMember",
    "PerSeed",
    "Progress",
    "Run",
    "Series",
    "Stream",
    "Validation",
    "fit",
    "load",
    "mse",
]
