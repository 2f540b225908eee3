"""Which flags and variables a release has, from `model_specs/vllm/flags-history.toml`."""

from collections.abc import Iterable
from functools import cache

from moemem.data import bundled_toml
from moemem.engine.versions import Version


def absences(names: Iterable[str], version: Version) -> dict[str, str]:
    """Those of these names that the release lacks, each with when it went or came."""
    return {name: _absent(version)[name] for name in names if name in _absent(version)}


@cache
def _absent(version: Version) -> dict[str, str]:
    # A patch release, and a development build, may already have what the next minor one adds.
    horizon = version.minor + (version.patch > 0)
    states: dict[str, str | None] = {}
    for release in bundled_toml("vllm/flags-history")["release"]:
        since = release["since"]
        minor = int(since.partition(".")[2])
        for name in release.get("added", "").split():
            if minor <= horizon or version.major:
                states[name] = None
            else:
                states.setdefault(name, f"added in {since}")
        for name in release.get("removed", "").split():
            if minor <= version.minor or version.major:
                states[name] = f"removed in {since}"
            else:
                states.setdefault(name, None)
    return {name: state for name, state in states.items() if state}
