"""The host's tree builder beside PyPI's balltree-erwin, which is C++ and has the axis rule only.

    python benchmarks/trees.py

balltree-erwin always goes down to pairs. Attention needs only the balls; pooling needs the pairs.
"""

import functools

import numpy as np
import torch
from balltree import build_balltree

import ball_tree
from geojax.bench import measure

for clouds, n in [(16, 16384), (1, 1 << 20), (3, 5000)]:
    points = np.random.default_rng(0).random((clouds, n, 3), np.float32)
    flat = torch.tensor(points.reshape(-1, 3)), torch.arange(clouds).repeat_interleave(n)
    theirs = measure(build_balltree, *flat, repeats=7).median
    print(f"{clouds} x {n} points: balltree-erwin {1e3 * theirs:.1f} ms")
    for rule in ("axis", "equivariant"):
        for size in (128, 2):
            ours = measure(functools.partial(ball_tree.build, points, size, None, rule), repeats=7)
            print(
                f"  {rule}, balls of {size}: {1e3 * ours.median:.1f} ms, "
                f"{ours.median / theirs:.2f} times theirs"
            )
