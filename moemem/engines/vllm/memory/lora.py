"""The slots that LoRA adapters are loaded into (lora/layers/, 0.25 and 0.35).

A slot gives each matrix two thin ones: A as long as its input, and B as long as its output.
"""

from moemem.engines.vllm.architectures import Trait, traits_of
from moemem.engines.vllm.memory.worker import Worker
from moemem.model.tensors import Dim, Linear
from moemem.weights.experts import ExpertShard
from moemem.weights.sharding import local_size


def lora_bytes(worker: Worker) -> int:
    options, model = worker.deployment.options, worker.model
    if not options.enable_lora:
        return 0
    layers = model.layers[worker.weights.layers.start : worker.weights.layers.stop]
    modules = (each for layer in layers for b in layer for each in b.modules(model.hidden_size))
    linears = sum(_linear_length(worker, each) for each in modules if isinstance(each, Linear))
    experts = sum(
        len(part.indices) * _experts_length(worker, shard)
        for part, shard in worker.weights.moe_parts
        if not part.is_draft and _is_target(worker, "experts")
    )
    elements = (linears + _ends_length(worker)) * options.max_lora_rank
    elements += experts * (options.max_expert_lora_rank or options.max_lora_rank)
    return options.max_loras * elements * worker.element_bytes


def _is_target(worker: Worker, name: str) -> bool:
    targets = worker.deployment.options.lora_target_modules
    return not targets or name.rpartition(".")[2] in targets


def _unsplit_shards(worker: Worker) -> int:
    """--fully-sharded-loras also splits the side that TP leaves whole."""
    return worker.tp if worker.deployment.options.fully_sharded_loras else 1


def _linear_length(worker: Worker, module: Linear) -> int:
    if not _is_target(worker, module.name or "gate"):  # a router's matrix has its block's name
        return 0
    is_split = not all(isinstance(dim, int) for dim in (module.inputs, *module.outputs))

    def length(dim: Dim) -> int:
        if isinstance(dim, int):
            return dim // _unsplit_shards(worker) if is_split else dim
        return local_size(dim, worker.tp)

    return sum(length(module.inputs) + length(part) for part in module.outputs)


def _experts_length(worker: Worker, shard: ExpertShard) -> int:
    """TP does not split the hidden size, so expert parallelism makes these far smaller."""
    matrices = ["gate", "up", "down"] if shard.block.gated else ["up", "down"]
    fuses = Trait.LORA_FUSES_GATE_AND_UP in traits_of(worker.model, worker.deployment.release)
    hidden_sides = len(matrices) - 1 if fuses else len(matrices)  # gate and up then share an A
    holders = 1 if worker.deployment.options.enable_moe_shared_loras else shard.count
    hidden = shard.hidden // _unsplit_shards(worker)
    return holders * hidden_sides * hidden + shard.count * len(matrices) * shard.width


def _ends_length(worker: Worker) -> int:
    """The embedding's and the head's, which are whole on every rank."""
    options, model = worker.deployment.options, worker.model
    if not (worker.rules.lora_always_wraps_embeddings or options.enable_lora_embedding_modules):
        return 0
    ends = {"embed_tokens": worker.rank.pp == 0, "lm_head": worker.is_last}
    count = sum(is_here and _is_target(worker, name) for name, is_here in ends.items())
    return count * (model.vocab_size + model.hidden_size)
