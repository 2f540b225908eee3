"""Dense MLPs, routers and routed experts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from moemem.model.blocks.base import Block
from moemem.model.tensors import MODEL_DTYPE, Axis, Linear, Module, Parameter, Role


@dataclass(frozen=True)
class Mlp(Block):
    """A dense MLP or, with that role, the shared experts."""

    width: int
    name: str = "mlp"
    role: Role = Role.DENSE_MLP
    gated: bool = True
    bias: bool = False
    names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")
    quantizable: bool = True

    def modules(self, hidden: int) -> Iterator[Module]:
        gate, up, down = self.names
        what = "shared-expert" if self.role is Role.SHARED_EXPERTS else "MLP"
        width = Axis(f"{what} channels", self.width)
        linear = partial(Linear, bias=self.bias, quantizable=self.quantizable)
        if self.gated:
            yield linear("gate_up_proj", self.role, hidden, (width, width), (gate, up))
        else:
            yield linear(up, self.role, hidden, (width,))
        yield linear(down, self.role, width, (hidden,))


@dataclass(frozen=True)
class Router(Block):
    """Scores each token's choices of expert."""

    choices: int
    name: str = "mlp.gate"
    dtype: str = MODEL_DTYPE
    bias: bool = False
    score_bias: bool = False  # added to the scores when choosing, to balance the load
    quantizable: bool = False

    def modules(self, hidden: int) -> Iterator[Module]:
        outputs = (self.choices,)
        yield Linear("", Role.ROUTERS, hidden, outputs, (), self.bias, self.dtype, self.quantizable)
        if self.score_bias:
            yield Parameter("e_score_correction_bias", Role.ROUTERS, outputs, "float32")


@dataclass(frozen=True)
class Experts(Block):
    """Routed experts: w13 is (count, 2 × width if gated else width, input), w2 the way back.

    It lists no modules, because the kernel that will run it decides how it is stored.
    """

    count: int
    top_k: int
    width: int
    gated: bool
    gating_evidence: str
    activation: str = "silu"
    scoring: str = "softmax"  # or "sigmoid", or another word for a rule of the model's own
    renormalize: bool = True
    name: str = "mlp.experts"
    latent_size: int | None = None  # the experts' input, where that is not the hidden size
    bias: bool = False
    min_shard_width: int = 1  # the model's own code pads narrower shards
    matrices: tuple[str, ...] = ("gate_proj", "up_proj", "w1")  # what patterns may call its first

    def modules(self, hidden: int) -> Iterator[Module]:
        return iter(())
