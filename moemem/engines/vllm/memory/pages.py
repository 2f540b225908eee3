"""The pages that each layer asks for, and how long a request keeps them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import lcm

from moemem.budget.entries import element_bytes
from moemem.engines.vllm.deployment import VllmDeployment
from moemem.engines.vllm.memory.entries import (
    index_key_bytes,
    state_bytes,
    token_bytes,
)
from moemem.engines.vllm.memory.pool import Page, Pool, Retention, make_pool
from moemem.engines.vllm.memory.worker import distinct_blocks
from moemem.engines.vllm.rules import BudgetRules
from moemem.engines.vllm.settings import Settings
from moemem.errors import Refused
from moemem.hardware import SM100
from moemem.model.blocks.attention import Attention, ConvolvedAttention
from moemem.model.blocks.base import Block, Listed, Norms, no_rule_for
from moemem.model.blocks.compressed import CompressedAttention, SharedCompressedAttention
from moemem.model.blocks.feed_forward import Experts, Mlp, Router
from moemem.model.blocks.latent import LatentAttention
from moemem.model.blocks.recurrent import GatedDeltaNet, Mamba2, Recurrent
from moemem.model.drafts import method_of
from moemem.units import FLOAT32, FP8, HALF, ceil_div, round_up

# The fewest tokens in a block: `get_supported_kernel_block_sizes` of each back end, 0.35.
_FLASH_ATTENTION_BLOCK, _FLASHINFER_MLA_BLOCK, _FLASH_MLA_BLOCK = 16, 32, 64
_BLOCK_SPARSE_BLOCK = 128  # MiniMax-M3
# DeepSeek V4 and V4.1 set the tokens in each of their blocks themselves (models/deepseek_v4/ and
# deepseek_v41/, 0.35: attention.py, sparse_mla.py and compressor.py).
_V4_WINDOW_BLOCK, _V4_COMPRESSED_BLOCK = 64, 256
_V41_WINDOW_BLOCK, _V41_COMPRESSED_BLOCK = 32, 128
_STATE_BLOCK, _OVERLAPPING_STATE_BLOCK = 8, 4
_V4_SCALE_BYTES = 8  # of one cached vector: seven scales and a byte of padding
_FLASH_MLA_ALIGNMENT = 576  # bytes
_EAGLE_LIKE = ("eagle", "eagle3", "mtp", "dflash")  # `use_eagle` in config/speculative.py


@dataclass(frozen=True)
class Pages:
    stages: Sequence[Sequence[Block]]  # every block of every pipeline stage, drafts included
    hidden_size: int
    deployment: VllmDeployment
    settings: Settings

    def pool(self) -> Pool:
        of_block = {id(block): tuple(self.of(block)) for block in self._distinct}
        pages = [
            Page(page.bytes, page.retention, stage)
            for stage, blocks in enumerate(self.stages)
            for block in blocks
            for page in of_block[id(block)]
        ]
        return make_pool(pages, len(self.stages), self._rules.group_rounding)

    def of(self, block: Block) -> Iterator[Page]:
        size = self.block_size
        whole = self._whole(size)
        match block:
            case Attention():
                yield Page(size * self._token_bytes(block), self._local(block) or whole)
                if block.index_dim:
                    dtype = self.deployment.options.indexer_kv_dtype or self.settings.dtype
                    yield Page(size * block.index_dim * element_bytes(dtype), whole)
                if indexer := block.indexer:  # pooled keys, and the tokens that wait for theirs
                    key = indexer.head_dim * HALF
                    yield Page(size // indexer.pool * key, whole)
                    yield Page(indexer.pool * key, _one_block(indexer.pool))
                if isinstance(block, ConvolvedAttention):
                    yield self._convolved_inputs(block)
            case LatentAttention(indexer=indexer):
                window = block.window if self.settings.groups_layers else None
                kept = self._window(size, window) if window else whole
                yield Page(size * self._token_bytes(block), kept)
                if indexer:
                    keys = size // indexer.pool
                    yield Page(keys * index_key_bytes(indexer, self.deployment), whole)
                if indexer and indexer.pool > 1:  # the tokens that are not yet pooled into a key
                    key = gate = indexer.head_dim * HALF
                    yield Page(indexer.pool * (key + gate), _one_block(indexer.pool))
            case CompressedAttention():
                for page in self._compressed(block):
                    yield page._replace(bytes=round_up(page.bytes, _FLASH_MLA_ALIGNMENT))
            case _ if isinstance(block, Recurrent):
                padded = size * self._widest_token
                yield Page(padded or self.state_bytes(block), self._state_retention(block))
            case Mlp() | Experts() | Router() | Norms() | Listed():
                pass
            case _:
                raise no_rule_for(block, "cache")

    @cached_property
    def block_size(self) -> int:
        """A hybrid's block grows until a page holds one state (platforms/interface.py)."""
        least = map(self._least_block_size, self._attention)
        size = self.deployment.options.block_size or max([self._rules.block_size, *least])
        recurrent = [block for block in self._distinct if isinstance(block, Recurrent)]
        if not (recurrent and self._attention):
            return size
        for block in self._distinct:
            if isinstance(block, LatentAttention):
                size = max(size, self._rules.hybrid_mla_alignment)
            if isinstance(block, Mamba2) and self.settings.mamba_cache_mode == "all":
                size = lcm(size, block.chunk)
            if isinstance(block, GatedDeltaNet) and self.settings.mamba_cache_mode == "align":
                size = lcm(size, self._rules.delta_net_alignment)
        return round_up(ceil_div(max(map(self.state_bytes, recurrent)), self._widest_token), size)

    def state_bytes(self, block: Recurrent) -> int:
        return state_bytes(block, self.hidden_size, self.deployment, self.settings)

    @property
    def _rules(self) -> BudgetRules:
        return self.deployment.release.budget

    @cached_property
    def _distinct(self) -> tuple[Block, ...]:
        return distinct_blocks(self.stages)

    @cached_property
    def _attention(self) -> list[Attention | LatentAttention]:
        return [block for block in self._distinct if isinstance(block, Attention | LatentAttention)]

    @cached_property
    def _widest_token(self) -> int:
        return max(map(self._token_bytes, self._attention), default=0)

    def _token_bytes(self, block: Attention | LatentAttention) -> int:
        return token_bytes(block, self.deployment, self.settings)

    def _least_block_size(self, block: Attention | LatentAttention) -> int:
        if isinstance(block, Attention):
            return _BLOCK_SPARSE_BLOCK if block.index_dim else _FLASH_ATTENTION_BLOCK
        if not block.sparse and self.deployment.gpu.generation == SM100:
            return _FLASHINFER_MLA_BLOCK
        is_fp8 = self.settings.kv_cache_dtype.startswith("fp8")
        return _FLASH_MLA_BLOCK if block.sparse or is_fp8 else _FLASH_ATTENTION_BLOCK

    def _convolved_inputs(self, block: ConvolvedAttention) -> Page:
        """Each KV head has a row, of a power of two (models/inkling/nvidia/sconv_swa_attn.py)."""
        key_and_value, outputs = 2 * block.head_dim, 2 * self.hidden_size // block.kv_heads
        row = 1 << (key_and_value + outputs - 1).bit_length()
        tokens, heads = block.conv_kernel, block.kv_heads // self.deployment.layout.tp
        return Page(tokens * heads * row * HALF, self._window(tokens, tokens))

    def _compressed(self, block: CompressedAttention) -> Iterator[Page]:
        """A window of recent tokens, the compressed vectors, and each compressor's state."""
        unrotated = block.head_dim - block.rope_dim
        vector = unrotated * FP8 + block.rope_dim * HALF + _V4_SCALE_BYTES
        # The width of what each compressor pools, and the bytes of what it caches.
        compressors = [(block.head_dim, vector)] if block.ratio else []
        if indexer := block.indexer:
            compressors.append((indexer.head_dim, index_key_bytes(indexer, self.deployment)))

        if isinstance(block, SharedCompressedAttention):
            yield Page(_V41_WINDOW_BLOCK * vector, self._window(_V41_WINDOW_BLOCK, block.window))
            for _, cached in compressors if block.writes_cache else ():
                vectors = _V41_COMPRESSED_BLOCK // block.ratio
                yield Page(vectors * cached, self._whole(_V41_COMPRESSED_BLOCK))
            if block.writes_cache and block.ratio > 1:
                yield Page(_STATE_BLOCK * _pending_bytes(block.head_dim), _one_block(_STATE_BLOCK))
            return

        yield Page(_V4_WINDOW_BLOCK * vector, self._window(_V4_WINDOW_BLOCK, block.window))
        # Beside an indexer the spans overlap, so that each token waits in two of them.
        spans, tokens = (2, _OVERLAPPING_STATE_BLOCK) if indexer else (1, _STATE_BLOCK)
        for width, cached in compressors:
            vectors = _V4_COMPRESSED_BLOCK // block.ratio
            yield Page(vectors * cached, self._whole(_V4_COMPRESSED_BLOCK))
            pending = tokens * spans * _pending_bytes(width)
            yield Page(pending, self._window(tokens, spans * block.ratio))

    def _whole(self, block_size: int) -> Retention:
        return Retention(block_size, shards=self.deployment.options.decode_context_parallel_size)

    def _local(self, block: Attention) -> Retention | None:
        options, rules = self.deployment.options, self._rules
        if not self.settings.groups_layers:
            return None
        if block.window and not options.disable_sliding_window:
            return self._window(self.block_size, block.window)
        switch = "VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE"
        speculation = self.deployment.speculation
        if speculation and method_of(speculation) in _EAGLE_LIKE and rules.eagle_ungroups_chunks:
            return None
        if block.chunk and self.deployment.variable(switch, rules.groups_chunked_attention):
            flying = self._tokens_in_flight
            return Retention(self.block_size, block.chunk + flying, in_flight=flying)
        return None

    def _window(self, block_size: int, window: int) -> Retention:
        if self.deployment.context_shards > 1:  # v1/kv_cache_interface.py, 0.11 to 0.35
            raise Refused("vLLM has no decode context parallelism for sliding windows.")
        # A window need not start on a block, hence one more.
        flying = self._tokens_in_flight
        return Retention(block_size, window - 1 + flying, extra_blocks=1, in_flight=flying)

    @property
    def _tokens_in_flight(self) -> int:
        counted = self._rules.windows_count_batches_in_flight
        return self.settings.max_num_batched_tokens * (
            self.settings.batches_in_flight if counted else 1
        )

    def _state_retention(self, block: Recurrent) -> Retention:
        mode, drafts = self.settings.mamba_cache_mode, self.settings.num_speculative_tokens
        rules, is_mamba2 = self._rules, isinstance(block, Mamba2)
        checkpoints = rules.mamba2_checkpoint_blocks if is_mamba2 else rules.mamba_checkpoint_blocks
        # To cache prefixes, "align" keeps the last full block's state beside the running one.
        copies = {"none": 1, "align": 2 + checkpoints, "all": 0}[mode]
        span = None if mode == "all" else 0
        kept = Retention(self.block_size, span, extra_blocks=copies + drafts, recurrent=True)
        return kept._replace(state_kind=type(block))


def _one_block(block_size: int) -> Retention:
    return Retention(block_size, span=0, extra_blocks=1)


def _pending_bytes(width: int) -> int:
    """A token that waits to be compressed keeps its vector and its scores, in float32."""
    return (width + width) * FLOAT32
