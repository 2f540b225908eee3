"""The seam between moemem and a serving engine.

Whatever would differ for another engine lies in that engine's own package, which is a module that
offers what `Engine` lists. All other code gets one from `find_engine`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self, TypeVar

from moemem.errors import InputError
from moemem.results import ENGINE_TITLES

if TYPE_CHECKING:
    from moemem.budget.prediction import Prediction, Workload
    from moemem.engines.logged import LoggedStart
    from moemem.hardware import Gpu
    from moemem.launch import Launch, Syntax
    from moemem.model.description import Model
    from moemem.model.speculation import Speculation
    from moemem.weights.layout import Layout, Rank
    from moemem.weights.rank import RankWeights

Cost = Literal["fault_fix", "utilization", "speed", "release", "service"]


class Change(NamedTuple):
    """Flags to append to a command, and perhaps another release to run it on."""

    summary: str = ""
    flags: tuple[str, ...] = ()
    version: str | None = None


class Lever(NamedTuple):
    """One setting that may make room, and what it costs to use it."""

    cost: Cost
    # From the least sacrifice to the most. If one fits, so do those after it, but for utilization.
    values: Sequence[Any]
    change: Callable[[Any], Change]
    is_planned: bool = False  # `plan` uses it too, and asks for levers with no prediction


@dataclass(frozen=True)
class Deployment(ABC):
    """A launch as its engine has read it. An engine's subclass adds what only that engine uses."""

    launch: Launch = field(repr=False)  # its flags may hold a credential
    gpu: Gpu
    version: str
    layout: Layout
    nodes: int
    local_gpus: int  # the fewest that one machine or container can do with
    revision: str | None
    hf_overrides: Mapping[str, Any]
    speculation: Speculation | None
    unsized: tuple[str, ...]  # flags and variables that touch memory and have no rule
    warnings: tuple[str, ...]
    context_shards: int = field(default=1, kw_only=True)  # ranks that share one request's cache
    quantization: str | None = field(default=None, kw_only=True)  # as its flag names it

    @property
    def engine(self) -> Engine[Self]:
        return find_engine(self.launch.engine)

    def layout_flags(self, layout: Layout) -> list[str]:
        """They select it on this release, whatever came before them."""
        return self.engine.syntax.layout_flags(layout)

    @abstractmethod
    def layout_change(self, layout: Layout) -> Change:
        """No more flags than it takes to get there from here."""

    @abstractmethod
    def stated_layout(self) -> dict[str, int]:
        """The fields of the layout that the flags set."""

    @abstractmethod
    def node_launches(self, nodes: int) -> list[Launch]:
        """What each node runs, if the server is spread over so many."""

    def changed(self, *changes: Change) -> Self:
        """The words are read again, so a changed deployment is exactly what its command gives."""
        launch = self.launch
        for _, flags, version in changes:
            launch = launch._replace(flags=launch.flags + flags, version=version or launch.version)
        return self.engine.deploy(launch, self.gpu)


DeploymentT = TypeVar("DeploymentT", bound=Deployment)


class Engine(Protocol[DeploymentT]):
    syntax: Syntax

    def deploy(self, launch: Launch, gpu: Gpu) -> DeploymentT:
        """Read the launch's words, once. Raises `InputError`."""

    def rank_weights(self, model: Model, deployment: DeploymentT, rank: Rank) -> RankWeights:
        """One rank's tensors. Raises `Refused`."""

    def max_model_len(self, model: Model, deployment: DeploymentT) -> int | None:
        """The context that is served; None where it shrinks to fit. Raises `Refused`."""

    def predict(self, workload: Workload, deployment: DeploymentT, rank: Rank | None) -> Prediction:
        """The budget of `rank`, or of the GPU with the least room. Raises `Refused`."""

    def layouts(
        self, workload: Workload, deployment: DeploymentT, counts: Iterable[int]
    ) -> Iterator[Change]:
        """The ways worth trying to use each count of GPUs in turn, the simplest first."""

    def levers(
        self, workload: Workload, deployment: DeploymentT, prediction: Prediction | None
    ) -> Iterator[Lever]:
        """The settings that may make room. There is no prediction after a refusal."""

    def read_log(self, lines: Iterable[str], where: str, version: str | None) -> LoggedStart:
        """What a start did. `where` names the log, and `version` wins over the log's own."""


def find_engine(name: str | None = None) -> Engine[Any]:
    """With no name, vLLM."""
    if name is not None and name not in ENGINE_TITLES:
        raise InputError(f"The engine {name!r:.40} is not {' or '.join(ENGINE_TITLES)}.")
    engine: Engine[Any] = import_module(f"{__name__}.{name or 'vllm'}")
    return engine


def imported_on_use(package: str, **modules: str) -> Callable[[str], Any]:
    """A `__getattr__` that finds each name in its module, so a command loads only what it runs."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(name)
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find


def all_syntaxes() -> Iterator[Syntax]:
    return (find_engine(name).syntax for name in ENGINE_TITLES)


if TYPE_CHECKING:  # so that mypy holds each package to the protocol
    from moemem.engines import sglang, vllm

    _ENGINES: tuple[Engine[Any], ...] = (vllm, sglang)
