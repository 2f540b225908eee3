"""`verify --gpu --engine --backend sglang`: start the installed SGLang beside `fit`."""

from collections.abc import Iterator, Mapping

from moemem.api.audit import compare_start
from moemem.api.fit import fit_source
from moemem.api.inputs import deploy, find_card, load_source
from moemem.api.verify.blind import require_a_conclusion
from moemem.api.verify.start import StartRequest, draft_checkpoint
from moemem.engines import Deployment
from moemem.errors import UnsupportedError
from moemem.hardware import Gpu
from moemem.measure.device import installed_version
from moemem.measure.processes import Checkpoint
from moemem.measure.sglang.runs import start_scheduler
from moemem.results.fit import FitResult
from moemem.results.verify import Choice, ModelCheck, StartCheck
from moemem.sources.load import Source


def start_sglang(request: StartRequest) -> tuple[Gpu, tuple[ModelCheck, ...]]:
    version = request.launch.version or installed_version("sglang")
    deployment = deploy(request.launch._replace(version=version), find_card(None))
    deployment.layout.rank(request.rank)  # rejects one that the layout lacks
    if deployment.layout.gpus > 1:
        raise UnsupportedError(
            f"moemem starts SGLang on one GPU only. Start {deployment.layout} yourself, and give "
            "its log to `moemem audit`."
        )
    # Every model is read and predicted first, so nothing that SGLang reports can flow back.
    sources = [load_source(name, deployment) for name in request.models]
    predictions = [fit_source(source, deployment) for source in sources]
    steps = request.progress([f"Starting SGLang with {source.name}" for source in sources])
    starts = zip(steps, sources, predictions, strict=True)
    return deployment.gpu, tuple(_start(source, deployment, each) for _, source, each in starts)


def _start(source: Source, deployment: Deployment, prediction: FitResult) -> ModelCheck:
    model = Checkpoint(source.name, source.config)
    run = start_scheduler(model, draft_checkpoint(source, deployment), deployment.launch)
    # With a first line of this kind, even a child that dies at once leaves a log that can be read.
    lines = ["server_args={'device': 'cuda'}", *run.log.splitlines()]
    logged = deployment.engine.read_log(lines, "SGLang's output", deployment.version)
    audit = compare_start(logged, prediction, source.name, prediction.warnings)
    require_a_conclusion(audit, run.log)
    return ModelCheck(
        model=source.name,
        origin=source.origin,
        layout=str(deployment.layout),
        rank=0,
        engine=audit,
        start=StartCheck(
            peers="none",
            shared_gpu=False,
            unmeasured=(),
            unmeasured_kv_bytes=0,
            choices=tuple(_choices(run.answer or {}, prediction)),
            counters={},
        ),
    )


def _choices(chosen: Mapping[str, int], fit: FitResult) -> Iterator[Choice]:
    cache, settings = fit.kv_cache, fit.settings
    predicted = {
        "max_total_num_tokens": ("Tokens", cache.tokens if cache else None),
        "max_running_requests": ("Running requests", settings.max_num_seqs if settings else None),
        "page_size": ("Page size", cache.block_size if cache else None),
        "context_length": ("Context length", settings.max_model_len if settings else None),
    }
    for name, value in chosen.items():
        label, expected = predicted[name]
        yield Choice(name=name, label=label, chosen=value, predicted=expected)
