import jax
import numpy as np
import pytest
from flax.linen import initializers as flax

from geojax.nn import initializers


@pytest.mark.parametrize(
    ("ours", "theirs", "shape"),
    [
        (initializers.small_normal, flax.normal(0.02), (3, 5)),
        (initializers.lecun_normal, flax.lecun_normal(batch_axis=(0,)), (2, 3, 5)),
        (
            initializers.by_fan_in(3, "uniform"),
            flax.variance_scaling(3, "fan_in", "uniform"),
            (5, 3),
        ),
    ],
)
def test_a_seed_gives_the_weights_that_flax_draws(ours, theirs, shape):
    key = jax.random.key(0)
    np.testing.assert_array_equal(ours(key, shape), theirs(key, shape))
