"""What moves when one deployment goes from one vLLM version to another."""

from collections.abc import Iterator, Sequence

from moemem.api.check_results import Change
from moemem.api.fit_results import FitResult
from moemem.engine.flags.reading import missing_flags
from moemem.engine.flags.settings import merge
from moemem.engine.flags.words import split_arguments
from moemem.engine.versions import parse_version
from moemem.units import MIB

SMALLEST_CHANGE_BYTES = 50 * MIB


def lost_flags(flags: Sequence[str], before: FitResult | None, after: FitResult) -> str | None:
    """Why the new version's parser would stop at flags that the old one takes."""
    settings = merge(split_arguments(flags))
    missing = missing_flags(settings, parse_version(after.engine_version))
    already = missing_flags(settings, parse_version(before.engine_version)) if before else {}
    lost = [f"{flag} ({when})" for flag, when in missing.items() if flag not in already]
    return f"vLLM {after.engine_version} has no {', '.join(lost)}." if lost else None


def changes(before: FitResult, after: FitResult) -> Iterator[Change]:
    """Defaults that changed, then sizes. A refused deployment has neither."""
    if not (before.settings and after.settings and before.kv_cache and after.kv_cache):
        return
    for (name, old), (_, new) in zip(before.settings, after.settings, strict=True):
        if old != new:
            yield Change(label=name, is_bytes=False, before=old, after=new)
    labels = {term.name: term.label for term in (*before.terms, *after.terms)}
    sizes = [(label, _size(before, name), _size(after, name)) for name, label in labels.items()]
    for label, old, new in (*sizes, ("KV cache", before.kv_cache.bytes, after.kv_cache.bytes)):
        if abs(new - old) >= SMALLEST_CHANGE_BYTES:
            yield Change(label=label, is_bytes=True, before=old, after=new)


def _size(fit: FitResult, name: str) -> int:
    return sum(term.bytes for term in fit.terms if term.name == name)
