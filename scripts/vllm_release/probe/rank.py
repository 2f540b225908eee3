"""Construct one rank of a model with vLLM's own code, and count what it holds."""

import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers

from scripts.vllm_release.probe.absent import anything
from scripts.vllm_release.probe.cache import plan_cache
from scripts.vllm_release.probe.machine import OnMeta, if_present, join_cluster
from scripts.vllm_release.probe.names import serve_parser

Tensors = dict[str, torch.Tensor]
WEIGHT_LEAVES = ("weight", "weight_packed", "qweight")
# Any one tensor of a projection tells GPTQ and AWQ that it is packed (`maybe_update_config`).
PACKED_PROJECTIONS = {"_proj.qweight": {"dtype": "I32"}}


def build(config: dict[str, Any], flags: list[str], rank: int, *, listing: bool) -> dict[str, Any]:
    """At most once in a process, since vLLM keeps its groups and its config in globals."""
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import utils as loader

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "config.json").write_text(json.dumps(config))
        if "quantization" in (stored := config.get("quantization_config") or {}):
            (folder / "hf_quant_config.json").write_text(json.dumps(stored))
        _stand_in_for_the_checkpoint(config, trusted="--trust-remote-code" in flags)
        engine = _engine_config(folder, flags)
        stack.enter_context(set_current_vllm_config(engine))
        join_cluster(engine.parallel_config, rank)
        torch.set_default_dtype(engine.model_config.dtype)
        stack.enter_context(torch.device("meta"))
        stack.enter_context(OnMeta())
        if workspace := if_present("vllm.v1.worker.workspace"):
            workspace.init_workspace_manager(torch.device("meta"))
        _stand_in_for_the_tokenizer(loader.get_model_architecture(engine.model_config)[0])
        loader.record_metadata_for_reloading = lambda _: None  # a third of the time, for no size
        model = loader.initialize_model(engine)
        counted = _count(model, listing)
        if budget := engine.cache_config.kv_cache_memory_bytes:
            counted |= plan_cache(engine, budget)
        return counted


def _stand_in_for_the_checkpoint(config: Mapping[str, Any], *, trusted: bool) -> None:
    """For its safetensors headers, and for the config class in its own code, which is never run."""
    from vllm.transformers_utils.config import _CONFIG_REGISTRY

    for name in ("auto_gptq", "gptq", "gptq_marlin"):
        if module := if_present(f"vllm.model_executor.layers.quantization.{name}"):
            module.get_safetensors_params_metadata = lambda *_, **__: PACKED_PROJECTIONS
    fp8: Any = if_present("vllm.model_executor.layers.quantization.fp8")
    fp8.initialize_single_dummy_weight = lambda *_: None  # for weights that were never loaded
    generic = "vllm.model_executor.models.transformers.multimodal"
    if "vision_config" in config and (module := if_present(generic)):  # it would load a processor
        module.MultiModalProcessingInfo._get_supported_modalities = lambda _: ["image"]
    kind = config.get("model_type")
    if (
        kind
        and kind not in _CONFIG_REGISTRY
        and (trusted or kind not in transformers.CONFIG_MAPPING)
    ):
        transformers.AutoConfig.register(kind, _plain_config_class(kind, trusted), exist_ok=True)


def _stand_in_for_the_tokenizer(model_class: type) -> None:
    """Some constructors look up the number of an image token, which sizes nothing."""
    for ancestor in model_class.__mro__:
        module = vars(sys.modules[ancestor.__module__])
        if "cached_tokenizer_from_config" in module:
            module["cached_tokenizer_from_config"] = anything("tokenizer")
        if "IMAGE_PAD" in module:
            tokens = defaultdict(int, dict.fromkeys(filter(_is_token, module.values()), 0))
            module["get_hf_file_to_dict"] = lambda *_, tokens=tokens: tokens


def _is_token(value: object) -> bool:
    return isinstance(value, str) and value.startswith("<|")


def _plain_config_class(kind: str, trusted: bool) -> type:
    class PlainConfig(transformers.PretrainedConfig):
        model_type = kind

        def __init__(self, **fields: Any) -> None:
            for name, value in fields.items():
                if name in ("text_config", "llm_config", "vision_config", "sound_config"):
                    fields[name] = _nested_config(value, trusted)
            super().__init__(**fields)
            if "llm_config" in fields:
                self.text_config = self.llm_config

    return PlainConfig


def _nested_config(fields: Any, trusted: bool) -> Any:
    if not isinstance(fields, dict):
        return fields
    if fields.get("model_type") in transformers.CONFIG_MAPPING and not trusted:
        return transformers.AutoConfig.for_model(**fields)
    declared = {"max_position_embeddings": fields.get("max_position_embeddings")}  # RoPE reads it
    nested = type("NestedConfig", (transformers.PretrainedConfig,), declared)(**fields)
    vars(nested).update(fields | vars(nested))  # the base class moves `rope_theta`, for one
    return nested


def _engine_config(folder: Path, flags: list[str]) -> Any:
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    always = ["--skip-tokenizer-init", "--distributed-executor-backend=mp"]
    if hasattr(AsyncEngineArgs, "swap_space"):  # which is checked against this host's memory
        always.append("--swap-space=0")
    parsed = serve_parser().parse_args([*always, *flags])
    parsed.model = str(folder)
    arguments = AsyncEngineArgs.from_cli_args(parsed)
    return arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)


def _count(model: torch.nn.Module, listing: bool) -> dict[str, Any]:
    held = _parameters(model)
    routed = {
        name: {leaf: tensor for leaf, tensor in own.items() if leaf.startswith(("w13_", "w2_"))}
        for name, own in held.items()
        if any(leaf.startswith("w13_") for leaf in own)
        and hasattr(model.get_submodule(name), "quant_method")
    }

    def matrices(which: str) -> int:
        leaves = [f"{which}_{leaf}" for leaf in WEIGHT_LEAVES]
        return _bytes(own[leaf] for own in routed.values() for leaf in leaves if leaf in own)

    counted = {
        "kernel": _kernel(model.get_submodule(next(iter(routed)))) if routed else "-",
        "w13": matrices("w13"),
        "w2": matrices("w2"),
        "experts": _bytes(tensor for own in routed.values() for tensor in own.values()),
        "parameters": _bytes(tensor for own in held.values() for tensor in own.values()),
        "buffers": _bytes(model.buffers()),
    }
    if listing:
        named = [(f"{name}.{leaf}", t) for name, own in held.items() for leaf, t in own.items()]
        named += [(f"{name} (buffer)", t) for name, t in model.named_buffers() if t.numel() > 1]
        counted["tensors"] = [(name, list(t.shape), str(t.dtype)[6:]) for name, t in named]
    return counted


def _parameters(model: torch.nn.Module) -> dict[str, Tensors]:
    """Each module's own, after any quantizing that happens as weights load."""
    held, quantized = {}, {}
    for name, module in model.named_modules():
        own = dict(module.named_parameters(recurse=False))
        if _quantizes_while_loading(module):
            kind = type(module.quant_method), *((leaf, t.shape) for leaf, t in own.items())
            if kind not in quantized:
                module.quant_method.process_weights_after_loading(module)
                quantized[kind] = dict(module.named_parameters(recurse=False))
            own = {leaf: tensor.detach() for leaf, tensor in quantized[kind].items()}
        held[name] = own
    return held


def _quantizes_while_loading(module: torch.nn.Module) -> bool:
    method = getattr(module, "quant_method", None)
    if hasattr(method, "uses_meta_device"):
        return bool(method.uses_meta_device)
    stored = getattr(getattr(method, "quant_config", None), "is_checkpoint_fp8_serialized", True)
    return not stored and "KVCache" not in type(method).__name__


def _bytes(tensors: Iterable[torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in {id(each): each for each in tensors}.values())


def _kernel(experts: Any) -> str:
    """The back end in vLLM's own word, or a dash where its method records none."""
    fields = vars(experts.quant_method).items()
    chosen = [value for name, value in fields if name.endswith("backend") and value is not None]
    return str(getattr(chosen[0], "name", chosen[0])).lower() if chosen else "-"
