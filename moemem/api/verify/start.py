"""`verify --gpu --engine`: start the installed vLLM, and compare its budget with `fit`'s."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moemem.api.inputs import find_card, load_source
from moemem.api.verify.blind import BlindPrediction, compare, predict_blind
from moemem.api.verify.record import append_row, check_writable, row_of
from moemem.engines import Deployment
from moemem.engines.vllm.deployment import VllmDeployment, deploy
from moemem.errors import MoememError, UnsupportedError
from moemem.hardware import Gpu
from moemem.launch import Launch
from moemem.measure.device import installed_version, visible_gpus
from moemem.measure.processes import Checkpoint
from moemem.measure.vllm.start import PhaseProgress, start_engine
from moemem.model.drafts import needs_draft
from moemem.results.verify import ModelCheck, Peers
from moemem.sources.load import Source, read_config
from moemem.sources.locate import locate
from moemem.sources.processor import processor_files

_NO_ENCODER = "--language-model-only starts it without its encoder."


class StartRequest(NamedTuple):
    models: Sequence[str]
    launch: Launch
    environment: Mapping[str, str]  # all that the caller gave, for the engine's process
    rank: int
    record: str | os.PathLike[str] | None
    progress: PhaseProgress


class _Prepared(NamedTuple):
    source: Source
    predictions: dict[int, BlindPrediction]  # by rank
    model: Checkpoint
    draft: Checkpoint | None


def start_vllm(request: StartRequest) -> tuple[Gpu, tuple[ModelCheck, ...]]:
    """Start each model in turn, on dummy weights and with `vllm serve`'s defaults."""
    models, launch, environment, rank, record, progress = request
    installed = installed_version("vllm")
    launch = launch._replace(version=launch.version or installed)
    deployment = deploy(launch, find_card(None))
    layout = deployment.layout
    peers = _peers(deployment, layout.rank(rank).number)
    ranks = [stage.number for stage in layout.stage_leaders()] if peers == "real" else [rank]
    if record is not None:
        check_writable(record)

    def prepare(name: str) -> _Prepared:
        source = load_source(name, deployment)
        predictions = {rank: predict_blind(source, deployment, rank, peers) for rank in ranks}
        files = _encoder_files(name, source, deployment)
        model = Checkpoint(source.name, source.config, files)
        return _Prepared(source, predictions, model, draft_checkpoint(source, deployment))

    def check(start: _Prepared) -> ModelCheck:
        run = start_engine(
            start.model,
            launch.flags,
            environment,
            draft=start.draft,
            lone_rank=rank if peers == "stand_ins" else None,
            progress=progress,
        )
        result = compare(start.source, deployment, start.predictions, run)
        if record is not None:
            draft = start.draft.config if start.draft else None
            append_row(record, row_of(result, deployment, installed, draft))
        return result

    # Every model is read and predicted first: a fault should show before minutes are spent.
    return deployment.gpu, tuple(map(check, list(map(prepare, models))))


def _peers(deployment: VllmDeployment, rank: int) -> Peers:
    """All ranks start where they are one engine on this machine, unless one is asked for."""
    layout = deployment.layout
    if layout.gpus == 1:
        return "none"
    is_one_engine = layout.dp == 1 and deployment.nodes == 1
    return "real" if is_one_engine and rank == 0 and layout.gpus <= visible_gpus() else "stand_ins"


def _encoder_files(name: str, source: Source, deployment: VllmDeployment) -> dict[str, bytes]:
    options, vision = deployment.options, source.model.vision
    modalities = vision.modalities if vision and not options.language_model_only else ()
    if all(options.limit_mm_per_prompt.get(modality) == 0 for modality in modalities):
        return {}
    need = f"To profile the encoder of {source.name}, vLLM needs its tokenizer and processor."
    try:
        files = processor_files(name, options.revision)
    except MoememError as error:
        raise UnsupportedError(f"{need} {error} {_NO_ENCODER}") from None
    if not files:
        raise UnsupportedError(f"{need} Give a folder that has their files. {_NO_ENCODER}")
    return files


def draft_checkpoint(source: Source, deployment: Deployment) -> Checkpoint | None:
    speculation = deployment.speculation
    if not (speculation and speculation.model and needs_draft(speculation, source.model)):
        return None
    location = locate(speculation.model)
    return Checkpoint(location.name, read_config(location))
