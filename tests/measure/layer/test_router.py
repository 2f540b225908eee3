import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch

from moemem.measure.layer import reference
from moemem.measure.layer.poison import NAN, Poison
from moemem.measure.layer.router import gate, route
from moemem.measure.layer.tensors import Gating

pytestmark = pytest.mark.gpu

# experts, top_k, scoring, with a bias, renormalize
GATINGS = [
    (6, 2, "softmax", False, True),
    (60, 4, "softmax", True, False),
    (128, 4, "sigmoid", False, True),
    (160, 6, "softmax", False, False),
    (256, 8, "sigmoid", True, True),
    (512, 10, "sigmoid", True, False),
]
each_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str
)


@pytest.fixture(params=GATINGS, ids=str)
def case(request):
    experts, top_k, scoring, biased, renormalize = request.param
    torch.manual_seed(0)
    bias = torch.randint(-2, 2, (experts,), device="cuda") / 4 if biased else None
    return experts, Gating(top_k, scoring, renormalize, bias)


def hard_logits(experts, dtype):
    """Halves, so that ties abound, and rows that are flat or not finite."""
    logits = (torch.randn(40, experts, device="cuda") * 2).round() / 2
    logits[0] = 0
    for row, value in enumerate([torch.nan, torch.inf, -torch.inf], start=1):
        logits[row], logits[row + 3, 1::3] = value, value
    return logits.to(dtype)


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@each_dtype
def test_gating_matches_the_reference_with_and_without_pdl(case, dtype):
    experts, gating = case
    logits, is_padding = hard_logits(experts, dtype), torch.arange(40, device="cuda") % 9 == 8
    routes = gate(logits[:, None], gating, is_padding)
    assert_identical(routes, gate(logits[:, None], gating, is_padding, pdl=False))
    torch.testing.assert_close(routes, reference.gate(logits, gating, is_padding))


@each_dtype
def test_gating_chooses_the_experts_that_vllm_does(case, dtype):
    ops = pytest.importorskip("vllm._custom_ops")
    experts, gating = case
    logits = hard_logits(experts, dtype)
    ours = gate(logits[:, None], gating)
    chosen, weights = map(torch.empty_like, ours)
    vllm_gate = getattr(ops, f"topk_{gating.scoring}")
    vllm_gate(weights, chosen, torch.empty_like(chosen), logits, gating.renormalize, gating.bias)
    assert ours.experts.tolist() == chosen.tolist()
    torch.testing.assert_close(ours.weights, weights)


@each_dtype
@pytest.mark.parametrize("tokens", [3, 33])
def test_graph_replays_with_pdl_equal_plain_launches(case, dtype, tokens):
    experts, gating = case
    x = torch.randn(tokens, 2880, dtype=dtype, device="cuda")
    router = torch.randn(experts, 2880, device="cuda") / 54
    router[3] = router[1]  # a tie in every row
    is_padding = torch.zeros(tokens, dtype=torch.bool, device="cuda")
    route(x, router, gating, is_padding)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), Poison(NAN):  # the poisoning is captured too
        replayed = route(x, router, gating, is_padding)
    for replay in range(30):
        x.normal_()
        x[0, replay] = [0.0, torch.nan, torch.inf][replay % 3]
        is_padding.bernoulli_(0.2)
        graph.replay()
        assert_identical(replayed, route(x, router, gating, is_padding, pdl=False))


@pytest.mark.parametrize("tokens", [1, 16, 17, 200])
@pytest.mark.parametrize("router_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_logits_have_fp32_precision(tokens, router_dtype):
    torch.manual_seed(0)
    x = torch.randn(tokens, 2880, dtype=torch.bfloat16, device="cuda")
    router = (torch.randn(160, 2880, device="cuda") / 54).to(router_dtype)
    gating = Gating(6, renormalize=False)
    expected = reference.gate(x.double() @ router.double().T, gating)
    torch.testing.assert_close(route(x, router, gating), expected, rtol=5e-5, atol=0)
