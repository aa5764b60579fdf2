"""From the user's units to numbers of order one, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from geojax.clouds.data import Cloud, Fields


@dataclass(frozen=True)
class Scales:
    """Standardises fields without breaking symmetry: a vector gets one scale and no shift.

    Attributes:
        means, deviations: of each scalar channel.
        vector_scales: the root mean square component of each vector channel.
    """

    means: Sequence[float]
    deviations: Sequence[float]
    vector_scales: Sequence[float]

    @classmethod
    def fit(cls, samples: Sequence[Fields], scale: float | None = None) -> Self:
        """Measure the samples. A given `scale` replaces every deviation and vector scale."""
        scalars, vectors = (np.concatenate(parts) for parts in zip(*samples, strict=True))
        means = scalars.mean(0)
        # Rounding gives a constant channel a tiny deviation, which must not become its unit.
        deviations = np.where(np.ptp(scalars, axis=0) > 0, scalars.std(0), 0.0)
        spreads = (deviations, np.sqrt(np.mean(vectors**2, axis=(0, 2))))
        return cls(means.tolist(), *([scale or s or 1.0 for s in x.tolist()] for x in spreads))

    @property
    def channels(self) -> tuple[int, int]:
        """The numbers of scalars and of vectors."""
        return len(self.means), len(self.vector_scales)

    def standardise(self, fields: Fields) -> Fields:
        """The user's units to standard ones."""
        scalars = (fields.scalars - np.array(self.means)) / np.array(self.deviations)
        return Fields(scalars, fields.vectors / np.array(self.vector_scales)[:, None])

    def restore(self, fields: Fields) -> Fields:
        """Standard units to the user's."""
        scalars = fields.scalars * np.array(self.deviations) + np.array(self.means)
        return Fields(scalars, fields.vectors * np.array(self.vector_scales)[:, None])


@dataclass(frozen=True)
class Units:
    """The scales of a data set: one `length` for all axes, and those of features and targets."""

    length: float
    features: Scales
    targets: Scales

    @classmethod
    def fit(cls, clouds: Sequence[Cloud], target_scale: float | None = None) -> Self:
        """Measure training clouds. The length is the points' deviation along one axis."""
        variance = np.mean([cloud.positions.var(0).mean() for cloud in clouds])
        return cls(
            float(np.sqrt(variance)) or 1.0,
            Scales.fit([cloud.features for cloud in clouds]),
            Scales.fit([cloud.take(cloud.scored).targets for cloud in clouds], target_scale),
        )
