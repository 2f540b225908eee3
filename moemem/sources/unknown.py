"""Describe a model that has no family here, from a list of its own tensors."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import starmap

from moemem.errors import MoememError, UnsupportedError, did_you_mean
from moemem.model.blocks.attention import Attention
from moemem.model.blocks.latent import LatentAttention
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families import FAMILIES, architecture_of, common
from moemem.model.quantization_config import read_quantization
from moemem.sources.headers import Stored, hub_headers, local_headers
from moemem.sources.locate import Location
from moemem.sources.unknown_blocks import Pool, Unrecognized, recognize_layer
from moemem.sources.unknown_meta import meta_tensors

Listing = tuple[dict[str, Stored], Config]

_LAYER = re.compile(r"model\.layers\.(\d{1,9})\.(.+)")
_NOT_WEIGHTS = re.compile(
    r"(weight|input|[kv])_(global_)?(scale|scale_inv|scale_2)$"  # the format adds these back
    r"|inv_freq$"
    r"|^(model\.)?mtp"  # loaded only for speculative decoding
)
_LAYER_COUNT = ("num_hidden_layers", "num_layers")
_REPEATS = re.compile(r"(^|_)(loops?|cycles|recurrent|recurrences?|ut_steps)(_|$)")
_LAYER_TYPES = {"full_attention": False, "chunked_attention": False, "sliding_attention": True}
_FLOATS = ("BF16", "F16", "F32", "F8_E4M3")


def describe_unknown(config: Config, location: Location) -> Model:
    architecture = architecture_of(config)
    sources: dict[str, Callable[[], Listing]] = {
        "transformers": partial(_from_transformers, config, architecture),
        "the safetensors headers": partial(_from_headers, config, location),
    }
    gaps = []
    for source, listing in sources.items():
        try:
            model = _assemble(*listing())
        except MoememError as gap:
            gaps.append(f"From {source}: {str(gap).removesuffix('.')}.")
            continue
        return replace(
            model,
            architecture=architecture,
            quantization=read_quantization(config),
            unchecked=f"moemem has no family for {architecture}, so its tensors come from {source}",
        )
    raise UnsupportedError(
        f"{config.where}: moemem has no family for {architecture!r:.80}."
        f"{did_you_mean(architecture, FAMILIES)} Nor can it list the model's tensors.\n"
        + "\n".join(gaps)
    )


def _from_transformers(config: Config, architecture: str) -> Listing:
    config.layer_count(*_LAYER_COUNT)  # within the limit, before any is built
    tensors, completed = meta_tensors(config.values, architecture)
    return tensors, Config(completed, config.where)


def _from_headers(config: Config, location: Location) -> Listing:
    if location.repo_id:
        stored = hub_headers(location.repo_id, location.revision)
    elif location.folder:
        stored = local_headers(location.folder)
    else:
        raise UnsupportedError("there are none; give the checkpoint's folder or its Hub id")
    weights = (item for item in stored.items() if not _NOT_WEIGHTS.search(item[0]))
    return dict(starmap(_unpacked, weights)), config


def _unpacked(name: str, tensor: Stored) -> tuple[str, Stored]:
    if tensor.dtype == "U8" and len(tensor.shape) == 2:  # two FP4 values to a byte
        rows, columns = tensor.shape
        return name.removesuffix("_packed"), Stored((rows, 2 * columns), "F4")
    if tensor.dtype not in _FLOATS and len(tensor.shape) > 1:
        raise Unrecognized(f"{name} is packed as {tensor.dtype}, which hides its shape")
    return name, tensor


def _assemble(tensors: dict[str, Stored], config: Config) -> Model:
    count, hidden = config.layer_count(*_LAYER_COUNT), config.size("hidden_size")
    by_layer: defaultdict[int | None, dict[str, Stored]] = defaultdict(dict)
    for name, tensor in tensors.items():
        match = _LAYER.fullmatch(name)
        by_layer[int(match[1]) if match else None][match[2] if match else name] = tensor
    if not all(index in by_layer for index in range(count)):
        raise Unrecognized(f"it does not have {count} layers named model.layers.N")
    if len(by_layer) - 1 > count + config.count("num_nextn_predict_layers", "num_mtp_layers"):
        raise Unrecognized(f"it has more layers than the {count} that its config names")

    ends = Pool(by_layer[None])
    table = ends.first("model", "embed_tokens", "word_embeddings")
    vocabulary, _ = ends.matrix(f"model.{table}", None, hidden)
    has_head = ends.has("lm_head") and bool(ends.matrix("lm_head", vocabulary, hidden))
    head_bias = ends.bias("lm_head")
    outlet = ends.vectors()
    layers = [
        recognize_layer(Pool(by_layer[index], f"model.layers.{index}."), config, window)
        for index, window in enumerate(_windows(config, count))
    ]
    model = common.decoder(
        config, layers, vocab_size=vocabulary, head_bias=head_bias, outlet=outlet
    )
    latent = list(model.blocks(LatentAttention))
    if not (latent or any(model.blocks(Attention))):
        raise Unrecognized("it has no attention")
    rotary = common.rotary(config, latent[0].rope_dim) if latent else model.rotary
    return replace(model, tied_head=model.tied_head or not has_head, rotary=rotary)


def _windows(config: Config, count: int) -> list[int | None]:
    """Only `layer_types` says for sure which layers slide. Without it, all cache every token."""
    for field, value in config.values.items():
        if _REPEATS.search(field) and value not in (None, 0, 1):
            raise Unrecognized(f"{field} may run layers several times, each time with a cache")
    if not config.has("layer_types"):
        return [None] * count
    sliding = config.kinds_by_layer("layer_types", count, _LAYER_TYPES)
    return [common.window(config) if slides else None for slides in sliding]
