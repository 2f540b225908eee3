"""Llama-Nemotron: a Llama whose layers were each thinned by architecture search."""

from collections.abc import Iterator

from moemem.errors import UnsupportedError
from moemem.model.blocks.base import Block, Norms
from moemem.model.blocks.feed_forward import Mlp
from moemem.model.config import Config
from moemem.model.description import Model
from moemem.model.families.common import biased_attention, decoder
from moemem.units import round_up


def nemotron_nas(config: Config) -> Model:
    plans, count = config.sections("block_configs"), config.layer_count()
    if len(plans) < count:
        config.fail("block_configs", f"a list with an entry for each of the {count} layers")
    return decoder(config, (tuple(_blocks(config, plan)) for plan in plans[:count]))


def _blocks(config: Config, plan: Config) -> Iterator[Block]:
    mixer, ffn = plan.section("attention"), plan.section("ffn")
    if mixer.flag("replace_with_linear") or ffn.flag("replace_with_linear"):
        raise UnsupportedError(f"{config.where}: moemem cannot size replace_with_linear blocks.")
    if not mixer.flag("no_op"):
        kv_heads = config.size("num_attention_heads") // mixer.size("n_heads_in_group")
        yield biased_attention(config.replacing(num_key_value_heads=kv_heads))
        yield Norms(("input_layernorm",))
    if not ffn.flag("no_op"):
        if ffn.has("ffn_mult"):
            yield Mlp(
                round_up(int(2 * ffn.factor("ffn_mult") * config.size("hidden_size") / 3), 256)
            )
        else:
            yield Mlp(ffn.size("intermediate_size"))
        yield Norms(("post_attention_layernorm",))
