"""What another version changes in a deployment."""

from collections.abc import Iterator

from moemem.results.check import Movement
from moemem.results.fit import FitResult
from moemem.units import MIB

SMALLEST_MOVEMENT_BYTES = 50 * MIB


def movements(before: FitResult, after: FitResult) -> Iterator[Movement]:
    """The defaults and sizes that another version changes. A refused deployment has neither."""
    if not (before.settings and after.settings and before.kv_cache and after.kv_cache):
        return
    for (name, old), (_, new) in zip(before.settings, after.settings, strict=True):
        if old != new:
            yield Movement(label=name, is_bytes=False, before=old, after=new)
    labels = {term.name: term.label for term in (*before.terms, *after.terms)}
    sizes = [(label, _size(before, name), _size(after, name)) for name, label in labels.items()]
    sizes.append(("KV cache", max(0, before.kv_cache.bytes), max(0, after.kv_cache.bytes)))
    for label, old, new in sizes:
        if abs(new - old) >= SMALLEST_MOVEMENT_BYTES:
            yield Movement(label=label, is_bytes=True, before=old, after=new)


def _size(fit: FitResult, name: str) -> int:
    return sum(term.bytes for term in fit.terms if term.name == name)
