"""What `verify` returns. Sizes are bytes on one GPU."""

from typing import Literal

from pydantic import computed_field

from moemem.results import Record, Result
from moemem.results.audit import AuditResult
from moemem.results.forward import Forward

Backend = Literal["transformers", "vllm", "sglang"]
Peers = Literal["none", "real", "stand_ins"]


def engine_of(backend: Backend | None) -> str:
    """Whose prediction its layers are held to. transformers' stand for vLLM's."""
    return "vllm" if backend in (None, "transformers") else str(backend)


class SizeCheck(Record):
    predicted_bytes: int
    measured_bytes: int  # as requested of the allocator; on the meta device, from the shapes
    allocated_bytes: int | None = None  # after the allocator's rounding

    @computed_field  # type: ignore[prop-decorator]
    @property
    def difference_bytes(self) -> int:
        return self.measured_bytes - self.predicted_bytes


class TensorCheck(SizeCheck):
    """A side that lacks the tensor has no shape and 0 bytes."""

    name: str
    measured_dtype: str | None
    predicted_shape: tuple[int, ...] | None
    measured_shape: tuple[int, ...] | None


class LayerCheck(Record):
    indices: tuple[int, ...]  # layers that gave the same figures
    tensors: tuple[TensorCheck, ...]


class Total(SizeCheck):
    """The allocator's growth while all the checked layers were held."""

    reserved_bytes: int | None = None


class BackendCheck(Record):
    backend: Backend
    backend_version: str
    engine_version: str  # of the prediction
    status: Literal["matches", "differs", "refused", "not_checked"]
    notes: tuple[str, ...] = ()  # the cause of a refusal, and what was not compared
    methods: tuple[str, ...] = ()  # the back end's classes that stored the experts
    moe_layers: int = 0
    layers: tuple[LayerCheck, ...] = ()
    total: Total | None = None


class Choice(Record):
    """Something that the engine decided for itself."""

    name: str
    label: str
    chosen: str | int
    predicted: str | int | None  # None where `fit` does not say


class StartCheck(Record):
    """What a start adds to the comparison of its sizes."""

    peers: Peers
    shared_gpu: bool  # another process used the card, so only torch's own counters hold
    unmeasured: tuple[str, ...]  # what stand-in peers leave out, of both sides of the comparison
    unmeasured_kv_bytes: int  # the KV cache that `fit` expects those to cost
    choices: tuple[Choice, ...]
    counters: dict[str, int]


class ModelCheck(Record):
    model: str
    origin: str
    layout: str
    rank: int | None = None
    assumed_quantization: str | None = None  # where neither the model nor a flag named any
    checks: tuple[BackendCheck, ...] = ()
    forward: Forward | None = None
    engine: AuditResult | None = None
    start: StartCheck | None = None

    @property
    def passed(self) -> bool:
        return (
            all(check.status in ("matches", "not_checked") for check in self.checks)
            and (self.forward is None or self.forward.passed)
            and (self.engine is None or bool(self.engine.matches))
        )

    @property
    def was_checked(self) -> bool:
        has_layers = any(check.status != "not_checked" for check in self.checks)
        return bool(has_layers or self.forward or self.engine)


class VerifyResult(Result):
    gpu: str | None  # None on the meta device, where nothing is allocated
    models: tuple[ModelCheck, ...]

    @property
    def exit_status(self) -> int:
        if not all(model.passed for model in self.models):
            return 1
        return 0 if all(model.was_checked for model in self.models) else 2
