"""`check`: run `fit` on every deployment of some files, and answer with the worst verdict."""

import os
from collections.abc import Sequence
from pathlib import Path

from moemem.api.arguments import check_types
from moemem.api.check.servers import Server, judge, prepare, servers_of
from moemem.api.check.sharing import neighbours_of
from moemem.api.check.upgrade import movements
from moemem.api.inputs import check_version, default_syntax
from moemem.errors import InputError
from moemem.hardware import find_gpu
from moemem.launch.entry import Entry
from moemem.launch.manifests import read_entries
from moemem.results.check import (
    EXIT_STATUS,
    CheckedDeployment,
    CheckOutcome,
    CheckResult,
    PassedOver,
)


def check(
    *files: str | Path,
    gpu: str | None = None,
    engine: str | None = None,
    engine_version: str | None = None,
) -> CheckResult:
    """Check the servers of files and folders, or of standard input for `-`.

    `gpu` and `engine` serve where a file names none. With `engine_version`, each deployment of that
    engine is judged on that version and set beside the version that its file names.
    """
    check_types(locals())
    for file in files:
        check_types({"file": file})
    if gpu:
        find_gpu(gpu)
    syntax = default_syntax(engine)
    found = list(read_entries(map(Path, files), syntax))
    servers = [server for path, entry in found for server in servers_of(path, entry)]
    others = [(path, entry) for path, entry in found if not (entry.commands or entry.problem)]
    engines = {launch.engine for server in servers for launch in server.launches}
    upgraded = engines.pop() if len(engines) == 1 and not engine else syntax.engine
    check_version(engine_version, upgraded)
    if not servers:
        passed = "".join(f" {entry.name} was passed over." for _, entry in others[:10])
        raise InputError(
            f"No {syntax.title} deployment was found in {', '.join(map(str, files))}.{passed}"
        )
    idle = [entry for _, entry in others]
    versions = [engine_version if each.engine == upgraded else None for each in servers]
    as_written = [None] * len(servers)
    outcomes = _outcomes(servers, idle, gpu, versions)
    own = _outcomes(servers, idle, gpu, as_written) if engine_version else as_written
    before = [outcome if version else None for outcome, version in zip(own, versions, strict=True)]
    checked = tuple(map(_checked, servers, outcomes, before))
    return CheckResult(
        engine=upgraded,
        verdict=max((each.verdict for each in checked), key=list(EXIT_STATUS).index),
        deployments=checked,
        passed_over=tuple(PassedOver(name=entry.name, file=_shown(path)) for path, entry in others),
        warnings=tuple(
            f"{each.name}: {text}" for each in checked if each.fit for text in each.fit.warnings
        ),
    )


def _outcomes(
    servers: Sequence[Server],
    idle: Sequence[Entry],
    gpu: str | None,
    versions: Sequence[str | None],
) -> list[CheckOutcome]:
    prepared = [
        prepare(each, gpu, version) for each, version in zip(servers, versions, strict=True)
    ]
    return list(map(judge, prepared, neighbours_of(prepared, idle)))


def _checked(server: Server, after: CheckOutcome, own: CheckOutcome | None) -> CheckedDeployment:
    before = own if server.is_pinned else None
    moved = tuple(movements(before.fit, after.fit)) if before and before.fit and after.fit else ()
    name = " ".join(server.name.split())
    return CheckedDeployment(
        name=name, file=_shown(server.path), before=before, changes=moved, **dict(after)
    )


def _shown(path: Path) -> str:
    """A file's name need not be UTF-8, and JSON must be."""
    return os.fsencode(path).decode(errors="backslashreplace")
