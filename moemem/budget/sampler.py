"""Logits and the sampler, on the last pipeline stage (v1/sample/, v1/worker/gpu/sample/)."""

from moemem.budget.terms import NOTHING, Amount, exactly
from moemem.budget.worker import Worker

_PROMPT_LOGPROB_ROWS = 1024  # v1/worker/gpu/sample/prompt_logprob.py
_MULTIPROCESSORS = 132  # an H100's; other cards have 58 to 188


def sampler_peak(worker: Worker) -> Amount:
    """In the profile run, which samples one row for each sequence."""
    if not worker.is_last:
        return NOTHING
    hidden = worker.settings.batch_tokens * worker.hidden_bytes
    return _bytes_per_logit(worker) * _logits(worker) + hidden


def prompt_logprob_peak(worker: Worker) -> int:
    """From 0.34 the warm-up also asks for a prompt's log-probabilities."""
    settings = worker.settings
    rows = min(_PROMPT_LOGPROB_ROWS, settings.batch_tokens, settings.length) * worker.is_last
    copies = 1 if worker.tp == 1 else 2  # the shards are gathered, then laid side by side
    return copies * 2 * rows * worker.model.vocab_size + settings.batch_tokens * worker.hidden_bytes


def sampler_tables(worker: Worker) -> int:
    """The V2 runner counts each request's tokens over the whole vocabulary, for penalties."""
    return _logits(worker) * 33 // 8 if worker.is_last and worker.settings.v2_runner else 0


def top_p_scratch(worker: Worker) -> int:
    """A float32 row for each multiprocessor, which the Triton kernel keeps."""
    rows = min(_MULTIPROCESSORS, worker.settings.sequences) * worker.is_last
    return 0 if worker.rules["top_p_sorts"] else 4 * rows * worker.model.vocab_size


def warm_up_excess(worker: Worker) -> Amount:
    """What sampling takes after the KV cache is allocated, beyond what the profile run charged."""
    if not worker.is_last:
        return NOTHING
    copy = 4 * _logits(worker)
    # Cached blocks of the wrong size can strand whole float32 copies of the logits.
    stranded = Amount(copy, 0, 2 * copy)
    return stranded * (1 + worker.settings.draft_tokens if worker.settings.v2_runner else 1)


def _logits(worker: Worker) -> int:
    return worker.settings.sequences * worker.model.vocab_size


def _bytes_per_logit(worker: Worker) -> Amount:
    """16-bit logits, then in float32 a copy, the probabilities and the noise, as far as it goes."""
    if worker.settings.v2_runner:
        return exactly(6 if worker.rules["v2_profiles_sampling"] else 2 if worker.tp == 1 else 4)
    if worker.rules["top_p_sorts"]:
        # A sort adds values, 64-bit indices and scratch of both; FlashInfer's sampler does not sort.
        return Amount(38, 14, 40)
    return exactly(14 + 2 * bool(worker.settings.draft_tokens))
