#!/usr/bin/env bash
# The accuracy checks and benchmarks for a GPU. Needs the extras cuda, test and peers.
#
#   benchmarks/gpu.sh OUT [ERWIN]    # ERWIN: a checkout of github.com/maxxxzdn/erwin
set -euo pipefail
out=$(realpath -m "$1")
upstream=()
[ $# -gt 1 ] && upstream=(--upstream "$(realpath "$2")" --compile)
cd "$(dirname "$0")/.."
mkdir -p "$out"
export XLA_PYTHON_CLIENT_PREALLOCATE=false JAX_COMPILATION_CACHE_DIR=$out/cache
python3 -c "import jax; print(jax.devices('gpu')[0].device_kind)"
erwin=(python3 benchmarks/erwin.py --batch 16 "${upstream[@]}")

# torch.compile takes minutes, so its cache is filled while the tests run. Nothing is timed yet.
"${erwin[@]}" >/dev/null &
python3 -m pytest -q -n 8 -m "not slow" tests/algebra/test_contraction.py tests/nn \
    tests/ensemble tests/laws/test_models.py tests/groups/test_trainer.py | tee "$out/tests.txt"
wait $!

"${erwin[@]}" | tee "$out/erwin.txt"
python3 benchmarks/laws.py members --seeds 1024 --repeats 1 | tee "$out/members.txt"
python3 -m geojax bench --only products,groups --out "$out/bench"
