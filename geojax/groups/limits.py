"""Refuse groups and runs that cannot fit, before anything is allocated."""

import jax
import psutil

MAX_ORDER = 2048


def format_bytes(size: int) -> str:
    """Write a size in the largest binary unit that fits.

    >>> format_bytes(3 << 29)
    '1.5 GiB'
    """
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
    power = max(size.bit_length() - 1, 0) // 10
    if power >= len(units):
        return "over 1000 PiB"
    return f"{size / 1024**power:.1f} {units[power]}"


def check_order(order: int, name: str) -> None:
    """Refuse a group of more than `MAX_ORDER` elements."""
    if order > MAX_ORDER:
        raise ValueError(
            f"{name} is too large: the limit is order {MAX_ORDER}. Its table and irreps alone "
            f"would need {format_bytes(20 * order**2)}."
        )


def check_memory(on_device: int, on_host: int, device: jax.Device, what: str) -> None:
    """Refuse a run that needs more bytes than the device or the host has."""
    host_limit = psutil.virtual_memory().total
    if device.platform == "cpu":
        budgets = [(on_device + on_host, host_limit, "this machine")]
    else:
        device_limit = (device.memory_stats() or {}).get("bytes_limit", host_limit)
        budgets = [(on_device, device_limit, device.device_kind), (on_host, host_limit, "the host")]
    for needed, limit, place in budgets:
        if needed > limit:
            raise ValueError(
                f"{what} would need about {format_bytes(needed)} of memory, and {place} has "
                f"{format_bytes(limit)}. Use fewer neurons, seeds, steps or snapshots."
            )
