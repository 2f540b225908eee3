"""What `check` returns."""

from typing import Literal

from moemem.results import Record, Result
from moemem.results.fit import FitResult
from moemem.results.words import Verdict

CheckVerdict = Literal[Verdict, "error"]
# From best to worst. A deployment that could not be checked is worst, since it may be anything.
EXIT_STATUS: dict[CheckVerdict, int] = {
    "fits": 0,
    "tight": 3,
    "does_not_fit": 1,
    "refused": 1,
    "error": 2,
}


class CheckOutcome(Record):
    verdict: CheckVerdict
    reason: str | None = None  # why it is not `fits`
    fit: FitResult | None = None
    sharing: str | None = None  # which other servers are on its GPUs, and what they hold


class Movement(Record):
    """A size in bytes, or a default, that an upgrade moves."""

    label: str
    is_bytes: bool
    before: int | float | str
    after: int | float | str


class CheckedDeployment(CheckOutcome):
    name: str
    file: str
    before: CheckOutcome | None = None  # on the file's own version, where another was asked for
    changes: tuple[Movement, ...] = ()


class PassedOver(Record):
    """A container that asks for GPUs, and runs no model server."""

    name: str
    file: str


class CheckResult(Result):
    verdict: CheckVerdict
    deployments: tuple[CheckedDeployment, ...]
    passed_over: tuple[PassedOver, ...] = ()

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]
