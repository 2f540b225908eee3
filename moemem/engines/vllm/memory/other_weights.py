"""The weights of a model whose description was never compared with vLLM."""

from moemem.budget.terms import Amount
from moemem.engines.vllm.memory.worker import Worker

# Compared with vLLM, descriptions made without a family were from 1.1% low to 0.2% high.
_UNCHECKED_PERCENT = 99, 102


def unchecked_weights(worker: Worker) -> Amount:
    size = worker.weights.resident_bytes
    low, high = (size * percent // 100 for percent in _UNCHECKED_PERCENT)
    if worker.deployment.layout.pp > 1:  # vLLM's code for it may keep a table on every stage
        high += worker.model.vocab_size * worker.hidden_bytes // worker.tp
    return Amount(size, low, high)
