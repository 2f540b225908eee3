"""The reference against transformers' own MoE code, on the same weights."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers

from moemem.measure.layer import reference
from moemem.measure.layer.tensors import Gating, Shape, random_weights

CPU = torch.device("cpu")
SIZES = {"hidden_size": 272, "moe_intermediate_size": 144, "num_experts_per_tok": 3}


def qwen_block():
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

    config = transformers.Qwen3MoeConfig(**SIZES, num_experts=8, norm_topk_prob=True)
    return Qwen3MoeSparseMoeBlock(config), Gating(3)


def nemotron_block():
    from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHMoE

    block = NemotronHMoE(transformers.NemotronHConfig(**SIZES, n_routed_experts=8))
    return block, Gating(3, "sigmoid", bias=block.gate.e_score_correction_bias.normal_(std=0.2))


@pytest.mark.parametrize(("build", "gated"), [(qwen_block, True), (nemotron_block, False)])
@torch.no_grad()
def test_the_layer_matches_transformers_within_fp8_rounding(build, gated):
    torch.manual_seed(0)
    block, gating = build()
    for parameter in block.parameters():
        parameter.zero_()  # silences the shared expert
    weights = random_weights(Shape(8, 8, 3, 272, 144, gated), CPU)
    for parameter, (values, scales) in zip(block.experts.parameters(), weights, strict=True):
        scales = torch.kron(scales, torch.ones(128, 128))[..., : values.shape[2], : values.shape[3]]
        parameter.copy_((values.float() * scales).flatten(1, 2))
    router, x = block.gate.weight.normal_(std=0.06), torch.randn(50, 272)

    output = reference.run_experts(x, reference.gate(x @ router.T, gating), weights)

    expected = block(x[None])[0]
    assert (output - expected).norm() < 0.06 * expected.norm()


def test_ties_go_to_the_lower_expert_and_padding_to_none():
    logits = torch.tensor([[1.0, 2, 2, 2], [torch.nan] * 4, [4, 3, 2, 1]])
    routes = reference.gate(logits, Gating(2), is_padding=torch.tensor([False, False, True]))
    assert routes.experts.tolist() == [[1, 2], [0, 1], [-1, -1]]
    assert routes.weights.tolist() == [[0.5, 0.5], [0, 0], [0, 0]]
