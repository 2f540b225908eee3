"""What to change when a deployment does not fit. Each remedy passes the same calculation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from moemem.budget.prediction import Prediction, Workload
from moemem.engines import Change, Cost, Deployment, Lever
from moemem.search.candidates import (
    Candidate,
    attempt,
    avoids_pipelines,
    gpu_counts,
    least,
    pulled,
    smallest,
)
from moemem.units import counted

_NEARBY_UTILIZATIONS = 4  # how many are tried beside other changes


def find_remedies(
    workload: Workload, deployment: Deployment, prediction: Prediction | None
) -> list[Candidate]:
    """Ranked by what they cost: speed, then a release or layout, what is served, and last GPUs."""
    levers = deployment.engine.levers(workload, deployment, prediction)
    search = _Search(workload, deployment, [lever for lever in levers if lever.values])
    fixed = search.each("fault_fix")
    tuned = search.nearest_utilization() + search.each("speed") or search.together("speed")
    other_release = [] if fixed else search.each("release")
    # Memory that the engine leaves unused goes to the cache before any service is cut.
    roomier = search.first_utilization() if not tuned and _leaves_room(prediction) else []
    reduced = search.each("service", *roomier)

    now = deployment.layout.gpus
    pipelines = deployment.layout.pp > 1 or not avoids_pipelines(deployment.gpu)
    relaid = search.laid_out([now], pipelines)
    if not (tuned or reduced):
        reduced = [] if relaid else search.relaid_with_a_lever(pipelines)
        reduced += search.together("speed", "service")
    # After a refusal, fewer GPUs may be the answer too.
    counts = gpu_counts(deployment.gpu)
    others = [count for count in counts if count > now or (count < now and not prediction)]
    resized = search.laid_out(others, pipelines)
    if not (resized or relaid or pipelines):
        resized = search.laid_out([now, *others], pipelines=True)
    return [*fixed, *tuned, *other_release, *relaid, *reduced, *resized]


def _leaves_room(prediction: Prediction | None) -> bool:
    safe = prediction and prediction.safe_fraction()
    return bool(prediction and safe and safe.fraction > prediction.settings.gpu_memory_utilization)


@dataclass(frozen=True)
class _Search:
    """Each method returns the remedies that it finds, which may be none."""

    workload: Workload
    deployment: Deployment
    levers: Sequence[Lever]

    def each(self, cost: Cost, *base: Change) -> list[Candidate]:
        """Every lever of this cost on its own, pulled no further than it must be.

        `base` goes with each one that fits beside it.
        """
        bases = [base, ()] if base else [()]
        return [
            remedy
            for lever in self._costing(cost)
            for remedy in next(filter(None, (self._least([lever], *each) for each in bases)), [])
        ]

    def first_utilization(self) -> list[Change]:
        return list(islice(self._utilizations(), 1))

    def nearest_utilization(self) -> list[Candidate]:
        fitting = filter(None, map(self._attempt, self._utilizations()))
        return list(islice(fitting, 1))

    def together(self, *costs: Cost) -> list[Candidate]:
        """The utilization changes too only where the levers are not enough."""
        levers = self._costing(*costs)
        nearby = islice(self._utilizations(), _NEARBY_UTILIZATIONS)
        bases = [[], *([change] for change in nearby)]
        return next(filter(None, (self._least(levers, *base) for base in bases)), [])

    def laid_out(self, counts: Sequence[int], pipelines: bool) -> list[Candidate]:
        found = smallest(self.workload, self.deployment, counts, pipelines=pipelines)
        return [self._worded(found)] if found else []

    def relaid_with_a_lever(self, pipelines: bool) -> list[Candidate]:
        """Another layout of the same GPUs, and the first lever that is enough beside it."""
        now = [self.deployment.layout.gpus]
        for lever in self._costing("speed", "service") if now != [1] else ():
            also = pulled([lever])
            if found := smallest(self.workload, self.deployment, now, also, pipelines=pipelines):
                return [*map(self._worded, self._least([lever], found.changes[0]))]
        return []

    def _worded(self, remedy: Candidate) -> Candidate:
        count, (layout, *others) = remedy.deployment.layout.gpus, remedy.changes
        action = f"use {counted(count, 'GPU')}"
        if count == self.deployment.layout.gpus:
            action = "lay the same GPUs out"
        worded = layout._replace(summary=f"{action} as {layout.summary}")
        return remedy._replace(changes=(worded, *others))

    def _costing(self, *costs: Cost) -> list[Lever]:
        return [lever for lever in self.levers if lever.cost in costs]

    def _utilizations(self) -> Iterator[Change]:
        for lever in self._costing("utilization"):
            yield from map(lever.change, lever.values)

    def _least(self, levers: Sequence[Lever], *base: Change) -> list[Candidate]:
        if not self._attempt(*base, *pulled(levers)):
            return []
        needed = least(levers, lambda changes: self._attempt(*base, *changes))
        return list(filter(None, [self._attempt(*base, *needed)]))

    def _attempt(self, *changes: Change) -> Candidate | None:
        """With no change it is what failed, perhaps only because a part of it was not read."""
        return attempt(self.workload, self.deployment, *changes) if changes else None
