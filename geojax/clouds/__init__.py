"""Point-cloud models, their data and their training."""

from geojax.clouds.baseline import ShellBaseline
from geojax.clouds.data import (
    Cloud,
    Fields,
    Layout,
    Splits,
    read_clouds,
    read_splits,
    simulate,
    split,
)
from geojax.clouds.erwin import Erwin
from geojax.clouds.evaluation import axis_rotation_errors, evaluate
from geojax.clouds.gatr_erwin import GATrErwin
from geojax.clouds.recipe import Recipe
from geojax.clouds.training import Trained, train
from geojax.clouds.unet import CloudOutput
from geojax.clouds.workflow import load, predict_file, train_file

__all__ = [
    "Cloud",
    "CloudOutput",
    "Erwin",
    "Fields",
    "GATrErwin",
    "Layout",
    "Recipe",
    "ShellBaseline",
    "Splits",
    "Trained",
    "axis_rotation_errors",
    "evaluate",
    "load",
    "predict_file",
    "read_clouds",
    "read_splits",
    "simulate",
    "split",
    "train",
    "train_file",
]
