"""Drawing the demo."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from geojax.laws.demo import Trajectories


def save_animation(trajectories: Trajectories, path: Path) -> None:
    """Write a GIF: each model's point beside the exact one, and its distance from it."""
    exact, predicted = trajectories
    figure = Figure((8, 3.8), dpi=80)
    scene = figure.add_axes((0.0, 0.03, 0.5, 0.94), projection="3d")
    chart = figure.add_axes((0.6, 0.15, 0.37, 0.77))
    reach = float(np.abs(exact).max())
    scene.set(xlim=(-reach, reach), ylim=(-reach, reach), zlim=(-reach, reach))
    scene.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1], zticks=[-1, 0, 1])
    chart.set(xlabel="frame", ylabel="distance from the exact point", yscale="log")

    paths = {"exact": exact, **predicted}
    colours = dict(zip(paths, ["black", *(f"C{i}" for i in range(len(predicted)))], strict=True))
    arrows: dict[str, Any] = {}
    for name, points in paths.items():
        scene.plot(
            *np.vstack([points, points[:1]]).T, color=colours[name], linewidth=0.8, alpha=0.6
        )
        (arrows[name],) = scene.plot(
            [], [], [], "-o", markevery=[1], color=colours[name], label=name
        )
    for name, points in predicted.items():
        chart.plot(np.linalg.norm(points - exact, axis=-1), color=colours[name])
    cursor = chart.axvline(0, color="grey")
    scene.legend(loc="upper left", frameon=False)

    def draw(frame: int) -> list[Artist]:
        for name, arrow in arrows.items():
            arrow.set_data_3d(*np.column_stack([np.zeros(3), paths[name][frame]]))
        cursor.set_xdata([frame, frame])
        return [cursor, *arrows.values()]

    FuncAnimation(figure, draw, len(exact)).save(path, PillowWriter(fps=12))
