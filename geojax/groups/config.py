"""The settings of a training run, under the names that the paper's code uses."""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from geojax.groups import families
from geojax.groups.group import Group
from geojax.groups.initializers import INITIALIZATIONS
from geojax.groups.network import ACTIVATIONS, SPHERE_AXES

_CHOICES: dict[str, Collection[str]] = {
    "task_name": ("modular_addition", "frobenius21", "symmetric_group", "alternating_group"),
    "act_type": ACTIVATIONS,
    "init_type": INITIALIZATIONS,
    "sphere": SPHERE_AXES,
    "stage1_optimizer": ("Adam", "SGD"),
    "stage2_optimizer": ("Adam", "SGD"),
    "stage2_scales": ("tied", "per_neuron", "layers"),
    "device": ("auto", "cpu", "cuda", "gpu", "tpu"),
}
_POSITIVE = ("p", "width", "num_seeds", "save_every", "phase_save_every")
_YAML_SECTIONS = ("task", "basis", "model", "stage1", "stage2", "logging")


@dataclasses.dataclass
class Config:
    """What `SphericalTrainer` trains, and how.

    Attributes:
        task_name: The family of groups. Its size is `n` (moduli, or a degree), or else `p`.
        group: Instead of a task, any group's name or the path of a table.
        basis_name: Accepted and unused: the basis is always the group's own irreps.
        share_embed: One embedding for both inputs; by default, if the group is Abelian.
        sphere: Whether two embeddings are "separate" unit vectors or a "joint" one.
        init_type: See `initial_weights`.
        stage1_freeze_scales: If false, Stage 1 also trains s_in and s_out.
        stage1_small_logit: Use the approximate loss `small_logit_loss` in Stage 1.
        stage2_train_directions: Train the directions without constraint: standard descent.
        stage2_train_scales: By default, if the directions are frozen.
        stage2_scales: Which scales: the paper's a, "per_neuron" or "tied", or the two
            "layers" scales s_in and s_out.
        print_every: Steps between the lines logged to `geojax.groups`; 0 for none.
        save_every: Accepted and unused: a `checkpoint_dir` is saved to by the clock.
        phase_save_every: Steps between the entries of the phase and scale histories.
        snapshot_every: Steps between the entries of `param_snapshots`; 0 for none.
        num_seeds: Train the seeds `seed`, `seed + 1`, .. together. Every result then gains a
            leading axis over them.

    Example:
        >>> Config(task_name="symmetric_group", n=4).make_group()
        Group('S4', order=24)
    """

    task_name: str = "modular_addition"
    basis_name: str = "fourier"
    p: int = 23
    n: list[int] | int | None = None
    group: str | None = None

    width: int = 128
    act_type: str = "Quad"
    init_scale: float = 0.5
    share_embed: bool | None = None
    init_type: str = "iid"
    sphere: str = "separate"

    stage1_enabled: bool = True
    stage1_lr: float = 1e-3
    stage1_num_epochs: int = 6000
    stage1_optimizer: str = "Adam"
    stage1_freeze_scales: bool = True
    stage1_small_logit: bool = False

    stage2_enabled: bool = True
    stage2_lr: float = 5.0
    stage2_num_epochs: int = 50000
    stage2_optimizer: str = "SGD"
    stage2_train_directions: bool = False
    stage2_train_scales: bool | None = None
    stage2_scales: str = "per_neuron"

    print_every: int = 2000
    save_every: int = 1000
    phase_save_every: int = 200
    snapshot_every: int = 0
    track_phases: bool = True
    track_scales: bool = True

    seed: int = 42
    num_seeds: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                setattr(self, field.name, _checked(field, value))
        if self.seed + (self.num_seeds or 1) > 2**32:
            raise ValueError(
                f"Seeds must be below 2**32, got {self.seed} and {self.num_seeds} more."
            )
        if self.stage1_small_logit and (self.act_type != "Quad" or not self.stage1_freeze_scales):
            raise ValueError("The small-logit mode needs act_type='Quad' and frozen scales.")
        trains_something = self.stage2_train_directions or self.stage2_train_scales is not False
        if self.stage2_enabled and not trains_something:
            raise ValueError(
                "Stage 2 trains neither directions nor scales: set stage2_enabled=False."
            )

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any], **overrides: Any) -> "Config":
        """Build from flat settings; `config_dict` is left as it is."""
        settings = {**config_dict, **overrides}
        known = [field.name for field in dataclasses.fields(cls)]
        for name in settings.keys() - known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"Unknown setting {name!r}.{hint}")
        return cls(**settings)

    @classmethod
    def from_yaml(cls, yaml_path: str | os.PathLike[str], **overrides: Any) -> "Config":
        """Load flat settings, or the sections task, basis, model, stage1, stage2 and logging."""
        try:
            document = yaml.safe_load(Path(yaml_path).read_bytes()) or {}
        except yaml.YAMLError as error:
            raise ValueError(f"{yaml_path} is not valid YAML: {error}") from error
        if not isinstance(document, dict):
            raise ValueError(f"{yaml_path} must hold a mapping of settings.")
        settings = {}
        for section, content in document.items():
            if section not in _YAML_SECTIONS or not isinstance(content, dict | None):
                settings[section] = content
                continue
            for key, value in (content or {}).items():
                prefixed = section.startswith("stage") or key == "name"
                settings[f"{section}_{key}" if prefixed else key] = value
        return cls.from_dict(settings, **overrides)

    def to_dict(self) -> dict[str, Any]:
        """The flat settings."""
        return dataclasses.asdict(self)

    def make_group(self) -> Group:
        """The group that these settings name."""
        if self.group is not None:
            return families.resolve(self.group)
        if self.task_name == "frobenius21":
            return families.frobenius21()
        size = self.p if self.n is None else self.n
        sizes = size if isinstance(size, list) else [size]
        if self.task_name == "modular_addition":
            return families.cyclic(*sizes)
        if len(sizes) != 1:
            raise ValueError(f"{self.task_name} takes one degree as n, got {self.n}.")
        family = families.symmetric if self.task_name == "symmetric_group" else families.alternating
        return family(sizes[0])


def _checked(field: dataclasses.Field, value: Any) -> Any:
    """The value in its plain Python form, or an error that names the setting."""
    name = field.name
    if name in _CHOICES:
        spellings = {choice.lower(): choice for choice in _CHOICES[name]}
        if str(value).lower() not in spellings:
            raise ValueError(f"{name} must be one of {', '.join(_CHOICES[name])}; got {value!r}.")
        return spellings[value.lower()]
    if name == "n":
        is_list = hasattr(value, "__iter__") and not isinstance(value, str)
        return [_integer(name, n, 1) for n in value] if is_list else _integer(name, value, 1)
    if field.type in (int, int | None):
        return _integer(name, value, 1 if name in _POSITIVE else 0)
    if field.type is float:
        try:
            number = float(value)  # YAML reads 1e-3 as text.
        except (TypeError, ValueError):
            number = math.nan
        if not 0 <= number < math.inf:
            raise ValueError(f"{name} must be a finite number of at least 0, got {value!r}.")
        return number
    if field.type in (bool, bool | None):
        if value not in (True, False):
            raise ValueError(f"{name} must be true or false, got {value!r}.")
        return bool(value)
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"{name} must be text, got {value!r}.")
    return os.fspath(value)


def _integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)
