"""Run folders: what every command stores, and the guards that keep it whole."""

from geojax.runs.files import (
    atomic_path,
    exclusive,
    fingerprint,
    is_writer,
    spreadsheet_text,
    write_csv,
)
from geojax.runs.folder import FORMAT_VERSION, RunFolder, environment, open_run
from geojax.runs.markdown import markdown_table, markdown_text
from geojax.runs.settings import check_format, check_settings

__all__ = [
    "FORMAT_VERSION",
    "RunFolder",
    "atomic_path",
    "check_format",
    "check_settings",
    "environment",
    "exclusive",
    "fingerprint",
    "is_writer",
    "markdown_table",
    "markdown_text",
    "open_run",
    "spreadsheet_text",
    "write_csv",
]
