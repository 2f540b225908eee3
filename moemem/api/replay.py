"""Rebuild the deployment that a log describes, and run `fit` on it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from moemem.api.deployment import make_deployment, with_config_file
from moemem.api.fit import fit_source
from moemem.api.fit_results import FitResult
from moemem.engine.flags.history import absences
from moemem.engine.flags.words import words_of
from moemem.engine.gpus import find_gpu
from moemem.engine.options import ServeOptions
from moemem.engine.versions import Version, find_release
from moemem.errors import MoememError, UnsupportedError
from moemem.measure.log import arguments
from moemem.measure.log.reading import LoggedStart
from moemem.sources.bundled import bundled_specs
from moemem.sources.load import Source, load_model


class MissingFromLog(UnsupportedError):
    """The log does not say enough for a prediction, though its own figures still stand."""


def replay(
    start: LoggedStart,
    model: str | None,
    gpu: str | None,
    gpu_memory: str | float | None,
    engine_version: str | None,
    flags: Sequence[str],
    environment: Mapping[str, str],
) -> FitResult:
    worker = start.tightest_worker()
    total = start.sizes(worker).get("total")
    card = find_gpu(gpu) if gpu else arguments.logged_gpu(start, total)
    if card is None:
        raise MissingFromLog("The log does not name its GPU: add --gpu.")
    # Cards of one name differ a little. A larger gap means that --gpu asks about another card.
    is_same_card = total and abs(total / card.memory_bytes - 1) < 0.1
    version = find_release(engine_version).version if engine_version else _logged_version(start)

    # The kernels that vLLM chose stand in for its defaults, where a flag can select them.
    backends = arguments.logged_backends(start)
    selectable = {k: name for k, name in backends.items() if not absences([k], version)}
    all_flags = [*words_of(selectable), *arguments.logged_flags(start), *with_config_file(flags)]
    deployment = make_deployment(
        gpu=gpu or card.name,
        gpu_memory=gpu_memory or (total if is_same_card else None),
        engine_version=str(version),
        flags=all_flags,
        environment={**arguments.logged_variables(start), **environment},
    )
    options, layout = deployment.options, deployment.layout
    source = _load(model, options) if model else _logged_source(start, options)

    if not arguments.has_all_arguments(start):
        gap = "The log has no whole `non-default args` line, so some flags may be missing."
        quantization = options.quantization
        if not (quantization or source.config.get("quantization_config")):
            quantization = arguments.logged_quantization(start)
        deployment = deployment.with_options(
            quantization=quantization, warnings=(gap, *options.warnings)
        )
    rank = worker.pp * layout.tp if 1 < layout.pp > worker.pp else None
    return fit_source(source, deployment, flags=all_flags, rank=rank)


def _logged_version(start: LoggedStart) -> Version:
    if start.version is None:
        raise MissingFromLog("The log does not name its vLLM version: add --engine-version.")
    try:
        return find_release(start.version).version
    except MoememError as error:
        raise MissingFromLog(f"{error} For a source build, add --engine-version.") from None


def _load(name: str, options: ServeOptions) -> Source:
    return load_model(name, revision=options.revision, overrides=options.hf_overrides)


def _logged_source(start: LoggedStart, options: ServeOptions) -> Source:
    logged = arguments.logged_model(start)
    if logged is None:
        raise MissingFromLog("The log does not name its model: add --model.")
    namesake = None if os.path.exists(logged) else _bundled_namesake(logged)
    try:
        source = _load(namesake or logged, options)
    except MoememError as error:
        raise MissingFromLog(f"{error} Name the log's model with --model.") from None
    if namesake:
        guess = f"The log's model is a folder that is not here, taken by its name to be {namesake}."
        return source._replace(warnings=(guess, *source.warnings))
    return source


def _bundled_namesake(path: str) -> str | None:
    """The one bundled model that a folder such as /models/NAME or /models/ORG--NAME is called."""
    folder = PurePosixPath(path).name.lower()
    is_id = path.count("/") == 1 and "--" not in path and not path.startswith(("/", ".", "~"))
    same = [
        known
        for known in bundled_specs()
        if folder in (known.lower().partition("/")[2], known.lower().replace("/", "--"))
    ]
    return same[0] if len(same) == 1 and not is_id else None
