"""dots3.note: sparse latent attention, between sliding layers that have wider latents."""

from dataclasses import replace

from moemem.model.blocks.base import Listed
from moemem.model.blocks.latent import LatentAttention
from moemem.model.blocks.vision import UNKNOWN_ENCODERS
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import (
    NORMS,
    decoder,
    first_of_kind,
    language,
    mlp,
    next_token_layers,
    rotary,
)
from moemem.model.families.deepseek import balanced, feed_forward, latent_attention, moe
from moemem.model.tensors import Linear, Parameter, Role, vocabulary

_SLIDING_FIELDS = ["num_attention_heads", "q_lora_rank", "kv_lora_rank", "v_head_dim"]
_SLIDING_FIELDS += ["qk_nope_head_dim", "qk_rope_head_dim"]


def dots3_note(model: Config) -> Model:
    config = language(model) if model.has("text_config") else model
    own = first_of_kind(config, "sliding_attention").replacing(index_topk=None)
    own = own.renaming(**{field: f"swa_{field}" for field in _SLIDING_FIELDS})
    sliding = latent_attention(own, window=config.size("sliding_window_size", "sliding_window"))
    # Both kinds share one pool, so the narrower latents are cached in rows as wide as the others.
    full = latent_attention(config, cached_width=sliding.kv_rank + sliding.rope_dim)
    kinds = {"sliding_attention": sliding, "full_attention": full, "indexed_attention": full}
    sparse, hidden = moe(balanced(config)), config.size("hidden_size")
    layers = (
        (mixer, _gate(mixer, hidden), *feed_forward(config, sparse, index), NORMS)
        for index, mixer in enumerate(
            config.kinds_by_layer("layer_types", config.layer_count(), kinds)
        )
    )
    # A draft layer is dense, and keeps an embedding of its own (models/dots3_note/nvidia/mtp.py).
    rows = vocabulary(config.size("vocab_size"))
    embedding = Listed((Parameter("embed_tokens.weight", Role.EMBEDDING, (rows, hidden)),))
    draft = (embedding, sliding, _gate(sliding, hidden), mlp(config), NORMS)
    drafts = next_token_layers(config.with_defaults(num_nextn_predict_layers=1), lambda _: draft)
    text = decoder(config, layers, rotary=2 * rotary(config, full.rope_dim), draft_layers=drafts)
    has_encoders = model.has("vision_config") or model.has("audio_config")
    return replace(text, vision=UNKNOWN_ENCODERS) if has_encoders else text


def _gate(mixer: LatentAttention, hidden: int) -> Listed:
    """One for each head, and whole on every rank."""
    return Listed((Linear("g_proj", Role.ATTENTION, hidden, (mixer.heads,)),), mixer.name)
