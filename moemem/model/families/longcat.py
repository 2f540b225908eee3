"""LongCat-Flash: two attention and MLP pairs a layer, with one set of experts across them."""

from dataclasses import replace

from moemem.model.blocks.base import Norms
from moemem.model.blocks.feed_forward import Router
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import NORMS, decoder, experts, mlp, rotary
from moemem.model.families.deepseek import latent_attention
from moemem.model.tensors import Parameter, Role, vocabulary


def longcat(config: Config) -> Model:
    fields = ("n_routed_experts", "moe_topk", "expert_ffn_hidden_size")
    routed = experts(config, *fields, scoring="biased softmax", renormalize=False)
    # Zero experts pass a token through: they have a router row and no weights.
    choices = routed.count + config.count("zero_expert_num")
    layer = (
        *(latent_attention(config, name=f"self_attn.{half}") for half in (0, 1)),
        *(mlp(config, "ffn_hidden_size", name=f"mlps.{half}") for half in (0, 1)),
        Router(choices, "mlp.router.classifier", "float32", score_bias=True),
        routed,
        Norms(tuple(f"{name}.{half}" for name in NORMS.names for half in (0, 1))),
    )
    tables = rotary(config, config.size("qk_rope_head_dim"), "float32")
    return decoder(config, [layer] * config.layer_count("num_layers"), rotary=tables)


def longcat_ngram(config: Config) -> Model:
    model = longcat(config)
    tables = config.size("emb_split_num") * (config.size("emb_neighbor_num") - 1)
    if not tables:
        config.fail("emb_neighbor_num", "at least 2")
    # Table i has 2i + 1 more rows than the base, so that their hashes differ.
    rows = tables * int(config.factor("ngram_vocab_size_ratio") * model.vocab_size) + tables**2
    width = model.hidden_size // tables
    inlet = (
        Parameter("model.ngram_embeddings.tables", Role.EMBEDDING, (vocabulary(rows), width)),
        Parameter(
            "model.ngram_embeddings.proj", Role.EMBEDDING, (tables, width, model.hidden_size)
        ),
    )
    return replace(model, inlet=inlet)
