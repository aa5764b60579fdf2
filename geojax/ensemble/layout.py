"""Where members run: vmapped in groups, one group on each device at a time.

The members that run at the same time are a *wave*. An ensemble trains wave after wave, so its
memory is that of one wave, and its program does not depend on how many members there are.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from geojax.ensemble import trees
from geojax.ensemble.trees import Tree

Shard = Literal["members", "batch"]

# On a CPU, vmap pays only until a group's values leave the core's own cache.
_CPU_GROUP_BYTES = 2 << 20
_DEVICES, _GROUP = "devices", "group"


@dataclass(frozen=True)
class Layout:
    """Devices, the members vmapped on each, and whether members or rows are spread over them."""

    devices: tuple[Any, ...]
    group_size: int
    shard: Shard = "members"

    @classmethod
    def choose(
        cls,
        members: int,
        devices: Sequence[Any],
        footprint: Callable[[], int],
        group_size: int | None = None,
        shard: Shard = "members",
    ) -> "Layout":
        """Equal groups that fit the device. `footprint()` estimates the bytes of one member."""
        devices = tuple(devices)
        if shard == "members" and len({device.process_index for device in devices}) == 1:
            devices = devices[:members]
        each = math.ceil(members / len(devices)) if shard == "members" else members
        if group_size is None and each > 1:
            largest = max(1, _group_bytes(devices) // max(footprint(), 1))
            group_size = math.ceil(each / math.ceil(each / largest))
        return cls(devices, min(group_size or 1, each), shard)

    @property
    def wave_size(self) -> int:
        return self.group_size * (len(self.devices) if self.shard == "members" else 1)

    @functools.cached_property
    def spans_processes(self) -> bool:
        return len({device.process_index for device in self.devices}) > 1

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_DEVICES,))

    def fill(self, index: np.ndarray) -> np.ndarray:
        """Repeat the last entry until there is one for every place in a wave."""
        return np.pad(index, (0, self.wave_size - len(index)), mode="edge")

    def put(self, tree: Tree, per_member: bool = True) -> Tree:
        """Move a wave's arrays, or arrays that all members share, to the devices."""
        spread = per_member and self.shard == "members"
        sharding = NamedSharding(self._mesh, PartitionSpec(_DEVICES) if spread else PartitionSpec())
        if not self.spans_processes:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(
                np.shape(x), sharding, np.asarray(x).__getitem__
            ),
            tree,
        )

    def get(self, tree: Tree, members: int) -> Tree:
        """Bring the first `members` of a wave's arrays to the host, in every process."""
        if self.spans_processes:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return trees.take(jax.device_get(tree), slice(members))

    def agree(self, *numbers: int) -> list[int]:
        """The smallest value that any process gives for each number."""
        if not self.spans_processes:
            return list(numbers)
        return multihost_utils.process_allgather(np.array(numbers, np.int32)).min(0).tolist()

    def over_members(self, function: Callable[[Tree, Tree], Tree], own: Tree, shared: Tree) -> Tree:
        """Under jit, apply `function(own, shared)` to each member of a wave."""

        def group(own: Tree, shared: Tree) -> Tree:
            if self.group_size == 1:  # unbatched programs compile sooner and run faster
                return trees.take(function(trees.take(own, 0), shared), None)
            return jax.vmap(function, (0, None), axis_name=_GROUP)(own, shared)

        if len(self.devices) == 1:
            return group(own, shared)
        if self.shard == "batch":
            replicated = NamedSharding(self._mesh, PartitionSpec())
            return jax.lax.with_sharding_constraint(group(own, shared), replicated)
        return jax.shard_map(
            group,
            mesh=self._mesh,
            in_specs=(PartitionSpec(_DEVICES), PartitionSpec()),
            out_specs=PartitionSpec(_DEVICES),
            check_vma=False,
        )(own, shared)

    def group_max(self, value: jax.Array) -> jax.Array:
        """Inside `over_members`, the largest value in this member's group."""
        return value if self.group_size == 1 else jax.lax.pmax(value, _GROUP)

    def spread_rows(self, batch: Tree) -> Tree:
        """Inside `over_members`, divide a batch's rows among the devices if that is the layout."""
        if self.shard == "members":
            return batch
        rows = NamedSharding(self._mesh, PartitionSpec(_DEVICES))
        return jax.tree.map(
            lambda x: jax.lax.with_sharding_constraint(x, rows) if x.ndim else x, batch
        )


def _group_bytes(devices: Sequence[Any]) -> int:
    if devices[0].platform == "cpu":
        return _CPU_GROUP_BYTES
    local = next(device for device in devices if device.process_index == jax.process_index())
    return local.memory_stats()["bytes_limit"]


def traced_bytes(function: Callable[..., Any], *args: Any) -> int:
    """The size of every value that a function computes.

    Fusion makes the real figure smaller and a backward pass larger, so this is only a guide.
    """

    def total(jaxpr: Jaxpr) -> int:
        size = 0
        for equation in jaxpr.eqns:
            inner = list(jaxprs_in_params(equation.params))
            arrays = [v.aval for v in equation.outvars if isinstance(v.aval, jax.core.ShapedArray)]
            size += sum(map(total, inner)) or sum(a.size * a.dtype.itemsize for a in arrays)
        return size

    return total(jax.make_jaxpr(function)(*args).jaxpr)
