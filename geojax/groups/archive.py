"""A trainer's weights and histories in one .npz file, which holds no code."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from geojax.groups.config import Config
from geojax.groups.group import Group
from geojax.groups.history import History
from geojax.groups.network import Weights
from geojax.runs import atomic_path, check_format

WEIGHTS = ("model", "initial_state", "stage1_checkpoint")
HISTORIES = ("stage1_history", "stage2_history")

_FORMAT = 1
_NETWORK_SETTINGS = ("width", "act_type", "sphere", "num_seeds")


def save(
    path: Path,
    group: Group,
    config: Config,
    label: str,
    weights: Mapping[str, Weights | None],
    histories: Mapping[str, History],
) -> None:
    """Replace `path` atomically."""
    tree: dict[str, Any] = {name: vars(w) for name, w in weights.items() if w is not None}
    for name, history in histories.items():
        arrays = {k: v for k, v in vars(history).items() if isinstance(v, np.ndarray | np.generic)}
        config_text = json.dumps(history.config.to_dict())
        tree[name] = {**arrays, "snapshots": vars(history.snapshots), "config": config_text}
    tree |= {"format": _FORMAT, "stage": label, "table": group.table}
    tree["config"] = json.dumps(config.to_dict())
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, **traverse_util.flatten_dict(tree, sep="/"))


def load(path: Path, group: Group, config: Config) -> dict[str, Any]:
    """The stored attributes by name, if they belong to this group and network."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            tree = traverse_util.unflatten_dict(dict(file), sep="/")
        version, table, stored = int(tree["format"]), tree["table"], json.loads(str(tree["config"]))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a checkpoint of a SphericalTrainer: {error}") from error
    check_format(version, _FORMAT, path)
    if not np.array_equal(table, group.table):
        raise ValueError(f"{path} was trained on another group than {group.name}.")
    for name in _NETWORK_SETTINGS:
        if stored[name] != (wanted := getattr(config, name)):
            raise ValueError(f"{path} has {name} = {stored[name]!r}; this trainer has {wanted!r}.")
    state: dict[str, Any] = {n: Weights(**tree[n]) if n in tree else None for n in WEIGHTS}
    for name in HISTORIES:
        fields = tree[name]
        fields["snapshots"] = Weights(**fields["snapshots"])
        fields["config"] = Config.from_dict(json.loads(str(fields["config"])))
        state[name] = History(**fields, group=group)
    return state
