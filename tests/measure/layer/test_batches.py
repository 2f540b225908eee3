import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("torch")

from moemem.measure.layer.batches import balanced_routing, random_routing, worst_routing
from moemem.measure.layer.tensors import Shape


@st.composite
def shapes(draw):
    experts = draw(st.integers(1, 160))
    local, top_k = draw(st.integers(1, experts)), draw(st.integers(1, min(experts, 8)))
    return Shape(experts, local, top_k, hidden=16, intermediate=16, gated=True)


@given(shapes(), st.integers(1, 600), st.sampled_from([8, 16, 128]))
def test_routings_are_valid_and_the_worst_takes_the_most_tiles(shape, tokens, alignment):
    tiles = []
    for routing in (
        balanced_routing(shape, tokens),
        random_routing(shape, tokens),
        worst_routing(shape, tokens, alignment),
    ):
        assert routing.shape == (tokens, shape.top_k)
        assert (routing.sort().values.diff() > 0).all()
        sizes = routing.flatten().bincount(minlength=shape.experts)
        assert len(sizes) == shape.experts
        tiles.append((sizes[: shape.local_experts] / alignment).ceil().sum())
    assert tiles[-1] == max(tiles)
