"""Draw the README's picture from the folders that studies.py left."""

import argparse
from pathlib import Path

from studies import studies

from geojax import laws
from geojax.laws import figures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("runs/studies"))
out, known = parser.parse_args().out, studies()
cells = [
    cell
    for name in ("audit", "rotor")
    for cell in laws.run_study(known[name], out / name).summary()
    if cell.task in known["core"].tasks
    and cell.model in ("MLP-Aug", "Scalarization", "GeoEquivariant", "Rotor")
]
figures.overview(cells).savefig(Path(__file__).with_name("results") / "overview.png")
