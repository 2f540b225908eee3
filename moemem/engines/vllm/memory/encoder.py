"""The vision encoder's profile run, and the cache of its outputs (multimodal/encoder_budget.py)."""

from moemem.budget.terms import NOTHING, Amount, exactly
from moemem.engines.vllm.memory.worker import Worker
from moemem.model.blocks.vision import Vision
from moemem.units import HALF

# An item's size is set by the checkpoint's processor. These span the published ones that were read.
_UNKNOWN_ITEM_TOKENS = Amount(16384, 2048, 16384)
_COLOURS = 3


def encoder_cache(worker: Worker) -> Amount:
    """What the encoder's profile run leaves on the GPU while the model's runs."""
    vision = worker.vision
    if vision is None:
        return NOTHING
    outputs = (1 + vision.deepstack_levels) * worker.hidden_bytes
    # The V1 runner's made-up input is a local variable of the whole profile run.
    pixels = vision.patches_per_token * vision.frames_per_patch * _COLOURS * vision.patch_size**2
    return _profiled_tokens(worker) * (
        outputs + (0 if worker.settings.v2_runner else pixels * HALF)
    )


def encoder_peak(worker: Worker) -> Amount:
    vision = worker.vision
    if vision is None:
        return NOTHING
    whole = worker.deployment.options.mm_encoder_tp_mode == "data" or vision.heads % worker.tp
    shards = 1 if whole else worker.tp
    whole_on_each_rank = {
        "pixels, as two frames or in float32": 2 * _COLOURS * vision.patch_size**2,
        **dict.fromkeys(("patches", "positions", "residual", "normalized input"), vision.width),
    }
    attention = {
        **dict.fromkeys(("query", "key", "value", "output"), vision.width),
        **dict.fromkeys(("query and key, joined", "the same, rotated"), 2 * vision.width),
    }
    mlp = dict.fromkeys(("up", "activation"), vision.mlp_width)
    split = max(sum(attention.values()), sum(mlp.values())) // shards
    channels = sum(whole_on_each_rank.values()) + split
    patch = worker.fitted.encoder_scale.times(channels * HALF * vision.patches_per_token)
    tokens = _profiled_tokens(worker)
    return Amount(patch.bytes * tokens.bytes, patch.low * tokens.low, patch.high * tokens.high)


def _profiled_tokens(worker: Worker) -> Amount:
    """As many of the largest item as one batch has room for, and at least one."""
    if worker.vision is None or worker.deployment.options.skip_mm_profiling:
        return NOTHING
    item, batch = _item_tokens(worker, worker.vision), worker.batch
    likely, high = (max(size, batch // size * size) for size in (item.bytes, item.high))
    return Amount(likely, item.low, high if item.low == item.high else max(high, batch))


def _item_tokens(worker: Worker, vision: Vision) -> Amount:
    options = worker.deployment.options
    pixels = options.mm_processor_kwargs.get("max_pixels")
    image = vision.tokens_per_image
    if isinstance(pixels, int):
        image = max(1, pixels // (vision.patch_size**2 * vision.patches_per_token))
    if image is None:
        return _UNKNOWN_ITEM_TOKENS
    sizes = {
        "image": image,
        "video": min(vision.tokens_per_video or 1, worker.settings.max_model_len),
    }
    allowed = [size for kind, size in sizes.items() if options.limit_mm_per_prompt.get(kind, 1)]
    return exactly(max(allowed, default=1))
