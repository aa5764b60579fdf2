"""The cost of a force call through ASE, for one untrained member and for mace-torch.

    python benchmarks/atoms.py calls                   # 15 and 1,000 atoms
    python benchmarks/atoms.py mace                    # the same, in a Python that has mace-torch
    python benchmarks/atoms.py mace-compiled           # with its own option for torch.compile
    python benchmarks/atoms.py mace-traced             # compiled for each size, without padding
    python benchmarks/atoms.py scaling                 # time and memory up to 100,000 atoms
    python benchmarks/atoms.py h100                    # launches; needs the CUDA extra, not a GPU

Every call follows a move of the atoms, and includes the neighbour search.
"""

import argparse
import functools
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.collections import s22

ELEMENTS = (1, 6, 7, 8, 14)


def structure(count: int) -> Atoms:
    """Adenine, which has 15 atoms; or a cube of silicon with about this many."""
    if count == 15:
        return s22["Adenine-thymine_Watson-Crick_complex"][:15]
    return bulk("Si", cubic=True).repeat(round((count / 8) ** (1 / 3)))


def untrained() -> Any:
    import jax

    import ball_tree
    from geojax import atoms

    potential = atoms.Potential(
        elements=ELEMENTS, closest=((1.0,) * len(ELEMENTS),) * len(ELEMENTS)
    )
    graph = ball_tree.Neighbours(np.zeros((1, 1), int), np.ones((1, 1), bool))
    example = np.zeros(1, int), np.ones((1, 1, 3), np.float32), graph
    shapes, rng = (
        jax.eval_shape(potential.init, jax.random.key(0), *example),
        np.random.default_rng(0),
    )
    variables = jax.tree.map(lambda x: rng.standard_normal((1, *x.shape), np.float32), shapes)
    return atoms.Committee(potential, variables, (0,), (0.0,) * len(ELEMENTS), 1)


def calculator(name: str) -> Any:
    if name == "geojax":
        from geojax import atoms

        return atoms.Calculator(untrained())
    sys.path.append(str(Path(__file__).parents[1] / "experiments" / "atoms"))
    from mace.calculators import MACECalculator
    from mace_peer import build

    compiled = {"compile_mode": "default"} if name == "mace-compiled" else {}
    own = MACECalculator(models=[build(ELEMENTS)], default_dtype="float32", **compiled)
    if name == "mace-traced":
        own.models[0].forward = traced(build)
    return own


def traced(build: Callable[..., Any]) -> Callable[..., Any]:
    """MACE's energy and its derivatives as one compiled graph for each number of edges."""
    import torch
    from mace.tools.compile import disable_e3nn_codegen
    from torch.fx.experimental.proxy_tensor import make_fx

    with disable_e3nn_codegen():
        model, graphs = build(ELEMENTS).requires_grad_(False), {}

    def results(batch: dict[str, Any]) -> dict[str, Any]:
        out = model({name: x.detach() for name, x in batch.items()}, compute_stress=True)
        return {name: out[name].detach() for name in ("energy", "node_energy", "forces", "stress")}

    def forward(batch: dict[str, Any], **options: Any) -> dict[str, Any]:
        batch = {name: x for name, x in batch.items() if torch.is_tensor(x)}
        if (edges := len(batch["shifts"])) not in graphs:
            graphs[edges] = torch.compile(make_fx(results)(batch), dynamic=False)
        with torch.no_grad():
            return graphs[edges](batch)

    return forward


def time_calls(name: str, counts: list[int]) -> None:
    own = calculator(name)
    for count in counts:
        system, seconds = structure(count), []
        system.calc = own
        while len(seconds) < 6 or (sum(seconds[1:]) < 10 and len(seconds) < 300):
            system.rattle(1e-3, seed=len(seconds))
            start = time.perf_counter()
            system.get_forces()
            seconds.append(time.perf_counter() - start)
        typical = statistics.median(seconds[1:])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{name}, {len(system)} atoms: {1e3 * typical:.2f} ms, "
            f"{1e6 * typical / len(system):.0f} us an atom; "
            f"first call {seconds[0]:.1f} s; the process has held {peak:.2f} GB",
            flush=True,
        )


def launches() -> None:
    import jax

    import ball_tree
    from geojax import atoms
    from geojax.bench import compile_for

    committee = untrained()

    def forces(variables: Any, *inputs: Any) -> atoms.AtomTerms:
        return atoms.atom_terms(functools.partial(committee.potential.apply, variables), *inputs)

    for count, members in [(15, 1), (1000, 1), (1000, 4)]:
        offsets, index, mask = atoms.Frame.from_ase(structure(count)).edges(5.0)
        inputs = np.zeros(count, np.int32), offsets.astype("f"), ball_tree.Neighbours(index, mask)
        variables = jax.tree.map(
            functools.partial(np.repeat, repeats=members, axis=0), committee.variables
        )
        program = compile_for("h100", jax.vmap(forces, (0, None, None, None)), variables, *inputs)
        print(
            f"{count} atoms, {members} members, compiled for an H100 and not run: "
            f"{program.launches} launches, {program.peak_bytes / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    peers = "mace", "mace-compiled", "mace-traced"
    parser.add_argument("part", choices=["calls", "scaling", "h100", *peers])
    arguments = parser.parse_args()
    if arguments.part == "h100":
        launches()
    elif arguments.part == "scaling":
        time_calls("geojax", [1000, 10_000, 100_000])
    else:
        time_calls("geojax" if arguments.part == "calls" else arguments.part, [15, 1000])
