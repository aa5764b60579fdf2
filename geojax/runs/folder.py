"""The folder of one run: run.json, results.csv, report.md and its figures."""

import json
import platform
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
from jax.experimental import multihost_utils

import geojax
from geojax.runs import files
from geojax.runs.files import StrPath
from geojax.runs.settings import check_format, check_settings, to_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
_MANIFEST = "run.json"


def environment() -> dict[str, Any]:
    """The versions and the device that a result was obtained with."""
    libraries = {name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    return {
        "versions": {
            "geojax": geojax.__version__,
            "python": platform.python_version(),
            **libraries,
        },
        "device": {
            "platform": jax.default_backend(),
            "kind": jax.local_devices()[0].device_kind,
            "count": jax.device_count(),
            "processes": jax.process_count(),
        },
    }


def open_run(path: StrPath, command: str) -> dict[str, Any]:
    """Read the run.json of a folder that `geojax COMMAND` wrote; its key "settings" has those."""
    path = Path(path)
    if not (path / _MANIFEST).is_file():
        raise ValueError(f"{path} is not a run folder: it has no {_MANIFEST}.")
    manifest = _read_json(path / _MANIFEST)
    if not (isinstance(manifest, dict) and isinstance(manifest.get("format"), int)):
        raise ValueError(f"{path / _MANIFEST} was not written by geojax.")
    check_format(manifest["format"], FORMAT_VERSION, path)
    if manifest["command"] != command:
        raise ValueError(
            f"{path} holds a run of `geojax {manifest['command']}`, not of `geojax {command}`."
        )
    return manifest


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


class RunFolder:
    """A context manager that claims a folder for one run.

    Entering locks the folder, and refuses one that holds anything but this same run. Every write
    is atomic, and is made by process 0 alone.

    Args:
        path: the folder; it is created if need be.
        command: the command's name, such as "laws".
        settings: whatever decides the results, as JSON values, with a `fingerprint` of the data.
        growable: the settings that may grow from one start to the next, such as "seeds".
    """

    def __init__(
        self,
        path: StrPath,
        command: str,
        settings: Mapping[str, Any],
        growable: Collection[str] = (),
    ) -> None:
        self.path = Path(path)
        self._command = command
        self._settings = settings
        self._growable = growable

    def __enter__(self) -> Self:
        self._check()  # before the lock, so that a folder that is not ours stays untouched
        with ExitStack() as stack:
            stack.enter_context(files.exclusive(self.path))
            self._check()
            manifest = {"format": FORMAT_VERSION, "command": self._command}
            self.write_json(_MANIFEST, manifest | {"settings": self._settings} | environment())
            if jax.process_count() > 1:
                multihost_utils.sync_global_devices("run folder")
            self._held = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def _check(self) -> None:
        ours = (files.LOCK_NAME, files.PARTIAL_PREFIX)
        present = sorted(p.name for p in self.path.glob("*") if not p.name.startswith(ours))
        if _MANIFEST in present:
            stored = open_run(self.path, self._command)["settings"]
            check_settings(stored, self._settings, self.path, self._growable)
        elif present:
            raise ValueError(
                f"{self.path} holds files that are not a geojax run, such as {present[0]}. "
                "Choose a new or empty folder."
            )

    def read_json(self, name: str) -> Any:
        """What `write_json` stored under `name`, or None."""
        return _read_json(self.path / name) if (self.path / name).exists() else None

    def write_json(self, name: str, value: Any) -> None:
        """Store a value; `name` may include a subfolder."""
        self._write_text(name, to_json(value))

    def write_report(self, text: str) -> None:
        """Write report.md."""
        self._write_text("report.md", text)

    def write_results(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Write results.csv, a row per member."""
        if files.is_writer():
            files.write_csv(self.path / "results.csv", rows)

    def save_figure(self, name: str, figure: "Figure") -> None:
        """Save a matplotlib figure; `name` includes the suffix."""
        if files.is_writer():
            with files.atomic_path(self.path / name) as partial:
                figure.savefig(partial)

    def _write_text(self, name: str, text: str) -> None:
        if files.is_writer():
            with files.atomic_path(self.path / name) as partial:
                partial.write_text(text.rstrip() + "\n", encoding="utf-8")
