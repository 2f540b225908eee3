"""Logits and the sampler, on the last pipeline stage (v1/sample/, v1/worker/gpu/sample/)."""

from moemem.budget.terms import NOTHING, Amount, exactly, largest
from moemem.engines.vllm.memory.worker import Worker
from moemem.model.drafts import method_of
from moemem.units import FLOAT32, HALF, INT32, INT64

_PROMPT_LOGPROB_ROWS = 1024  # v1/worker/gpu/sample/prompt_logprob.py, 0.35
_USE_FLASHINFER = "VLLM_USE_FLASHINFER_SAMPLER"

# The tensors of each stage, in bytes for each logit.
_WIDENING = {"logits": HALF, "their float32 copy": FLOAT32}
_DRAWING = {"probabilities": FLOAT32, "exponential noise": FLOAT32}
_FLASHINFER = {"logits masked to the top k": FLOAT32, "their probabilities": FLOAT32}
_REJECTING = dict.fromkeys(
    ("draft probabilities", "target logits", "their processed copy", "target probabilities"),
    FLOAT32,
)
_DSPARK_STEP = "bias", "biased logits", "those of the step before"  # in dspark/speculator.py, 0.26
# Before 0.17, top-p sorts. torch's scratch is recalled, and was neither read nor measured.
_SORTING = {"sorted logits": FLOAT32, "their indices": INT64, "top-p mask": 1}
_SORT_SCRATCH = FLOAT32 + INT64


def sampler_peak(worker: Worker) -> Amount:
    """In the profile run, which samples one row for each sequence."""
    hidden = worker.batch * worker.hidden_bytes
    peak = largest(_bytes_per_logit(worker) * _logits(worker), _dspark_logits(worker))
    return peak + hidden if worker.is_last else NOTHING


def _dspark_logits(worker: Worker) -> Amount:
    """It scores all its tokens at once, and then biases one position after another."""
    speculation = worker.deployment.speculation
    if not (speculation and method_of(speculation) == "dspark"):
        return NOTHING
    rows = worker.settings.num_speculative_tokens + len(_DSPARK_STEP)
    size = rows * _logits(worker) * HALF
    # A draft of its own may have a smaller vocabulary.
    return Amount(size, 0, size) if worker.draft else exactly(size)


def warm_up_peak(worker: Worker) -> Amount:
    """The V2 runner's warm-up samples for every sequence, and then checks every draft token."""
    if not (worker.is_last and worker.settings.v2_runner):
        return NOTHING
    drafted = _logits(worker, min(worker.settings.decode_tokens, worker.batch))
    widened = min(drafted * FLOAT32, worker.rules.verification_chunk_bytes or drafted * FLOAT32)
    peak = largest(_v2_sampling(worker) * _logits(worker), exactly(drafted * HALF + widened))
    return peak + worker.batch * worker.hidden_bytes


def prompt_logits(worker: Worker) -> int:
    """From 0.34 the warm-up also asks for a prompt's log-probabilities."""
    rows = min(_PROMPT_LOGPROB_ROWS, worker.batch, worker.settings.max_model_len)
    return _summed(_gathering(worker)) * _logits(worker, rows)


def sampler_tables(worker: Worker) -> int:
    """For penalties and grammars, the V2 runner keeps an entry for each request and token."""
    output_counts, prompt_bits = _logits(worker) * INT32, _logits(worker) // 8
    grammar_bits = _logits(worker, worker.settings.decode_tokens) // 8
    return output_counts + prompt_bits + grammar_bits if worker.settings.v2_runner else 0


def profiled_scratch(worker: Worker) -> int:
    """The top-p kernel's scratch, if the profile run gets as far as that kernel."""
    reaches_it = worker.rules.v2_profiles_sampling and not _flashinfer_samples(worker)
    return _top_p_scratch(worker) if reaches_it or not worker.settings.v2_runner else 0


def late_scratch(worker: Worker) -> int:
    """Otherwise the warm-up allocates it."""
    return _top_p_scratch(worker) - profiled_scratch(worker)


def stranded_logits(worker: Worker) -> Amount:
    """Cached blocks of the wrong size can strand float32 copies: one, or at most two."""
    copy = _logits(worker) * FLOAT32
    return Amount(copy, 0, 2 * copy)


def _top_p_scratch(worker: Worker) -> int:
    """A float32 row for each multiprocessor, which the Triton kernel keeps."""
    rows = min(worker.deployment.gpu.multiprocessors, worker.settings.max_num_seqs)
    return 0 if worker.rules.top_p_sorts else _logits(worker, rows) * FLOAT32


def _logits(worker: Worker, rows: int | None = None) -> int:
    """By default, a row for each sequence."""
    return (rows or worker.settings.max_num_seqs) * worker.model.vocab_size if worker.is_last else 0


def _gathering(worker: Worker) -> dict[str, int]:
    return {"logits": HALF, "the ranks' shards, side by side": HALF if worker.tp > 1 else 0}


def _bytes_per_logit(worker: Worker) -> Amount:
    if worker.settings.v2_runner:
        if worker.rules.v2_profiles_sampling:
            return _v2_sampling(worker)
        widens = worker.rules.v2_always_widens_logits
        return exactly(_summed(_WIDENING if widens else _gathering(worker)))
    rejecting = _REJECTING if worker.settings.num_speculative_tokens else {}
    unsorted = _summed(_WIDENING, _DRAWING, rejecting)
    if not worker.rules.top_p_sorts or worker.deployment.variable(_USE_FLASHINFER, 0):
        return exactly(unsorted)
    sort = _summed(_SORTING)
    return Amount(sort + _SORT_SCRATCH, sort, sort + _SORT_SCRATCH) + unsorted


def _v2_sampling(worker: Worker) -> Amount:
    """FlashInfer samples by default, but vLLM does without where it cannot build its kernels."""
    native, fused = _summed(_WIDENING), _summed(_WIDENING, _FLASHINFER)
    if not _flashinfer_samples(worker):
        return exactly(native)
    is_required = worker.deployment.variable(_USE_FLASHINFER, 0)
    return Amount(fused, fused if is_required else native, fused)


def _flashinfer_samples(worker: Worker) -> bool:
    is_allowed = bool(worker.deployment.variable(_USE_FLASHINFER, 1))
    return worker.rules.v2_samples_with_flashinfer and is_allowed


def _summed(*stages: dict[str, int]) -> int:
    return sum(size for stage in stages for size in stage.values())
