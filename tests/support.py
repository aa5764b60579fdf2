"""What tests in several folders need."""

import csv
from pathlib import Path

import jax
import numpy as np


def random_variables(model, *inputs, deviation=0.4, **options):
    """Large weights, behind which no fault hides, found without compiling the initialisers."""
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), *inputs, **options))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(0, deviation, x.shape).astype(x.dtype), shapes)


def csv_rows(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def results(folder):
    return csv_rows(Path(folder) / "results.csv")
