"""Products, sandwiches, exp and log beside kingdon, jaxlie, torch-ga and ezgatr.

    python benchmarks/algebra.py
    python benchmarks/algebra.py --algebras 3,0,1 --operations product --sizes 65536 --csv out.csv
    python benchmarks/algebra.py --algebras 4,1,0 --first-calls

All get the same float32 numbers, in the form that each works on, and their results are checked
against ours. "backward" is the result and the gradients of all operands, given a cotangent.
"""

import argparse
import csv
import functools
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from algebra_contenders import CONTENDERS, OURS, PGA, Case, Entry, compact, with_backward

from geojax import Algebra, Multivector
from geojax.algebra import lie
from geojax.bench import measure, memory_growth


def make_operands(algebra: Algebra, operation: str, size: int) -> list[Multivector]:
    """Two multivectors; two rotors; a rotor and a vector (in PGA a point); a plane; a rotor."""
    rng = np.random.default_rng(0)
    pool = rng.standard_normal((2, 4096, algebra.size), np.float32) / 2
    u, v = 0.7 * pool * np.equal(algebra.blade_grades, 1)
    plane = np.einsum("ijk,ni,nj->nk", algebra.table("outer").to_dense(), u, v, optimize=True)
    left_product = np.einsum("ijk,ni->nkj", algebra.cayley, plane)
    rotor = term = np.eye(algebra.size)[0]
    for k in range(1, 30):
        term = np.sum(left_product * term[..., None, :], -1) / k
        rotor = rotor + term
    every = tuple(range(algebra.dimension + 1))
    point = np.where(np.array(algebra.blade_names) == "e123", 1, pool[1])
    chosen = {
        "product": [(pool[0], every), (pool[1], every)],
        "compose": [(rotor, every[::2]), (rotor[::-1], every[::2])],
        "sandwich": [(rotor, every[::2]), (point, (3,) if algebra == PGA else (1,))],
        "exp": [(plane, (2,))],
        "log": [(rotor, every[::2])],
    }[operation]
    return [
        Multivector(
            algebra,
            grades,
            tuple(
                np.resize(x[:, i].astype("float32"), size) for i in algebra.blade_indices(*grades)
            ),
        )
        for x, grades in chosen
    ]


def prepare(entry: Entry, case: Case) -> tuple[Callable[[], Any], dict[str, float]]:
    """A checked call; its seconds, its seconds to compile, and its bytes beyond the operands."""
    if case.backward and entry.read:
        entry = with_backward(entry)
    function, args = entry.function, entry.args
    if entry.jit:
        args = jax.block_until_ready(jax.device_put(args))
        start = time.perf_counter()
        function = jax.jit(function)
        memory = function.lower(*args).compile().memory_analysis()
        compile_seconds = time.perf_counter() - start
        peak = memory.output_size_in_bytes + memory.temp_size_in_bytes
    call = functools.partial(function, *args)
    with memory_growth() as growth:
        timing = measure(call, budget=0, repeats=1)
    if not entry.jit:
        compile_seconds, peak = max(timing.first - timing.median, 0), growth[0]
    if entry.read:
        expected = compact(case.result[:256])
        np.testing.assert_allclose(entry.read(call())[:256], expected, rtol=1e-3, atol=1e-3)
    return call, {"seconds": timing.median, "compile_seconds": compile_seconds, "peak_bytes": peak}


def run(entries: dict[str, Entry], case: Case) -> dict[str, dict[str, float]]:
    """Time the contenders in turns, since waking XLA's threads takes longer in some spells."""
    prepared = {name: prepare(entry, case) for name, entry in entries.items()}
    quick = {name: call for name, (call, row) in prepared.items() if row["seconds"] < 0.05}
    rounds = [
        {name: measure(call, budget=0.002, repeats=1).median for name, call in quick.items()}
        for _ in range(25 if len(case.result) < 1 << 14 else 5)
    ]
    for name in quick:
        prepared[name][1]["seconds"] = float(np.median([seconds[name] for seconds in rounds]))
    return {name: row for name, (_, row) in prepared.items()}


def first_calls(algebra: Algebra, size: int) -> None:
    """Seconds for the first call of each operation outside `jit`: tracing and compiling."""
    x, y = make_operands(algebra, "product", size)
    rotor, vector = make_operands(algebra, "sandwich", size)
    (plane,) = make_operands(algebra, "exp", size)
    calls = {
        "product": lambda: x * y,
        "sandwich": lambda: rotor.sandwich(vector),
        "normalized": x.normalized,
        "inverse": x.inverse,
        "exp of a bivector": plane.exp,
        "exp of any multivector": x.exp,
        "log": rotor.log,
        "sqrt": rotor.sqrt,
        "interpolate": lambda: rotor.interpolate(rotor, 0.3),
        "to_rotor": rotor.to_rotor,
        "decompose": plane.decompose,
        "project": lambda: vector.project(plane),
        "between": lambda: lie.between(axis, axis),
        "mean": lambda: lie.mean(rotor),
        "random_rotor": lambda: algebra.random_rotor(key, size),
    }
    key, axis = jax.random.key(0), algebra.vector(np.eye(algebra.dimension)[[1] * size])
    for name, call in calls.items():
        jax.clear_caches()
        print(f"{algebra} {size} {name:30}{measure(call, budget=0, repeats=1).first:6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--algebras", nargs="+", default=["3,0,0", "3,0,1", "4,1,0"])
    parser.add_argument("--operations", nargs="+", choices=OURS, default=list(OURS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 1 << 10, 1 << 16, 1 << 20])
    modes = ["forward", "backward"]
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument(
        "--patience", type=float, default=1.0, help="skip a call expected to take more seconds"
    )
    parser.add_argument("--csv", type=Path, help="append the rows to this file")
    parser.add_argument("--first-calls", action="store_true", help="time first calls instead")
    options = parser.parse_args()
    if options.first_calls:
        for signature, size in itertools.product(options.algebras, options.sizes):
            first_calls(Algebra(*map(int, signature.split(","))), size)
        return
    print(f"{'':52}{'us a call':>12}{'ns each':>10}{'compile s':>11}{'peak MB':>9}")
    for signature, operation, mode in itertools.product(
        options.algebras, options.operations, options.modes
    ):
        algebra, pace = Algebra(*map(int, signature.split(","))), {}
        sample = OURS[operation](*make_operands(algebra, operation, 4096))
        for size in sorted(options.sizes):
            result = sample.map(functools.partial(np.resize, new_shape=size))
            operands = make_operands(algebra, operation, size)
            case = Case(algebra, operation, operands, result, mode == "backward")
            names = [x for x in options.contenders if pace.get(x, 0) * size <= options.patience]
            entries = {name: entry for name in names if (entry := CONTENDERS[name](case))}
            for name, row in run(entries, case).items():
                seconds, compile_seconds, peak = row.values()
                pace[name] = seconds / size if size > 1 else 0
                print(
                    f"{f'{signature} {operation} {mode} {size} {name}':52}{seconds * 1e6:12.1f}"
                    f"{seconds / size * 1e9:10.1f}{compile_seconds:11.2f}{peak / 1e6:9.1f}"
                )
                if options.csv:
                    keys = {"algebra": signature, "operation": operation, "mode": mode}
                    append_row(options.csv, keys | {"size": size, "contender": name} | row)


def append_row(path: Path, row: dict[str, Any]) -> None:
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, row)
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


if __name__ == "__main__":
    main()
