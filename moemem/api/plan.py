"""The fewest GPUs of each kind that serve a workload, how to use them, and at what speed."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from moemem.api.arguments import Environment, Flags, Length, ModelOrCommand, check_types
from moemem.api.formats import narrower_checkpoints
from moemem.api.inputs import (
    as_if_published,
    deploy,
    load_source,
    load_workload,
    only_launch,
    read_launches,
    unified_memory_warnings,
)
from moemem.api.lengths import check_lengths, read_lengths
from moemem.api.plan_records import miss_record, plan_record, ranked
from moemem.api.prices import Price, Prices, read_prices
from moemem.api.proposals import TRUST, checkpoint_record, trust_change
from moemem.budget.prediction import Lengths
from moemem.engines import Deployment
from moemem.errors import InputError, MoememError, Refused
from moemem.hardware import Gpu, find_gpu, known_gpus, with_memory
from moemem.results.fit import OtherCheckpoint
from moemem.results.plan import NearestMiss, Plan, PlanResult
from moemem.search.candidates import MOST_GPUS
from moemem.search.plans import Space, find_plans
from moemem.search.servers import Demand
from moemem.sources.load import Source
from moemem.weights.layout import Layout

_GPU_LIMIT = 1024


def plan(
    model: ModelOrCommand,
    *,
    flags: Flags = (),
    gpu: str | Sequence[str] = (),
    gpus: int | None = None,
    gpu_memory: str | float | None = None,
    gpu_memory_used: str | float | None = None,
    engine: str | None = None,
    engine_version: str | None = None,
    environment: Environment | None = None,
    concurrency: int = 1,
    input_len: Length | None = None,
    output_len: Length | None = None,
    max_tpot_ms: float | None = None,
    price: Prices | None = None,
    keep_layout: bool = False,
    as_if: str | None = None,
) -> PlanResult:
    """For each kind of `gpu`, the fewest that fit, up to `gpus` of them.

    `model` may be a pasted command. `flags` are the engine's, such as `"--max-model-len 32K"`, and
    bind the search, though those of the layout do only with `keep_layout`. `input_len` and
    `output_len` describe the `concurrency` requests, and give each plan a speed. With `price`, such
    as `{"H200": 3.5}` an hour, plans are ranked by cost. With no `gpu`, the priced cards are
    searched, or else all.
    """
    check_types(locals() | {"gpu": None})
    lengths, prices = read_lengths(input_len, output_len), read_prices(price)
    _check_limits(gpus, max_tpot_ms, lengths)
    named = _named_cards(gpu, prices, gpu_memory)
    kinds = named or _cards_larger_than(gpu_memory_used)
    cards = [with_memory(card, gpu_memory, gpu_memory_used) for card in kinds]

    launch = only_launch(read_launches(model, flags, environment, engine_version, engine))
    asked = deploy(launch._replace(devices=None), replace(cards[0], count=None, is_mig_slice=False))
    source = as_if_published(load_source(launch.model, asked), as_if)
    workload, warnings = load_workload(source, asked, concurrency, lengths)
    length = _context(source, asked)
    check_lengths(lengths, source.model, asked)
    demand, reset = Demand(workload, max_tpot_ms), asked.layout_change(Layout())
    trust = trust_change(source, asked)
    base, kept = asked.changed(reset, trust).launch, asked.stated_layout() if keep_layout else {}
    spaces = [Space(asked.engine.deploy(base, c), _most_gpus(c, gpus), kept) for c in cards]

    found = [
        plan_record(fleet, demand, source.name, reset, prices.get(card.name), is_first=not place)
        for card, space in zip(cards, spaces, strict=True)
        for place, fleet in enumerate(find_plans(demand, space))
    ]
    plans = ranked(found, cards, source.model)
    # Over all cards, only the one that leads the answer is looked into further.
    leading = spaces if named else [_leading(spaces, plans)]
    unplanned = [each for each in leading if all(each.base.gpu.name != p.gpu for p in plans)]
    others = [] if as_if else narrower_checkpoints(source, asked)
    notes = [
        *_notes(asked, keep_layout, as_if),
        *_card_notes([each.base.gpu for each in leading], plans, prices),
    ]
    if trust.flags and plans:
        notes.append(f"The commands add {TRUST}: this model loads only with its publisher's code.")
    return PlanResult(
        engine=asked.launch.engine,
        model=source.name,
        engine_version=asked.version,
        max_model_len=length,
        concurrency=concurrency,
        **(lengths._asdict() if lengths else {}),
        max_tpot_ms=max_tpot_ms,
        most_gpus=max(space.most_gpus for space in spaces),
        plans=plans,
        nearest_misses=tuple(_miss(demand, space) for space in unplanned),
        other_checkpoints=tuple(_smaller_elsewhere(others, demand, leading, plans)),
        warnings=(*warnings, *launch.unread, *notes),
    )


def _check_limits(gpus: int | None, max_tpot_ms: float | None, lengths: Lengths | None) -> None:
    if gpus is not None and not 1 <= gpus <= _GPU_LIMIT:
        raise InputError(f"--gpus is {gpus}; it must be from 1 to {_GPU_LIMIT:,}.")
    if max_tpot_ms is not None and not 0 < max_tpot_ms < math.inf:
        raise InputError(f"--max-tpot-ms is {max_tpot_ms}; it must be a number above 0.")
    if max_tpot_ms and not lengths:
        raise InputError("--max-tpot-ms needs --input-len and --output-len, which decide speed.")


def _named_cards(
    gpu: str | Sequence[str], prices: Mapping[str, Price], memory: str | float | None
) -> list[Gpu]:
    names = [*gpu] if isinstance(gpu, Iterable) and not isinstance(gpu, str) else [gpu]
    if not all(isinstance(name, str) for name in names):
        raise InputError("gpu must be a card's name, or a list of names.")
    if memory is not None and len(names) != 1:
        raise InputError("--gpu-memory is one card's total, so it goes with one --gpu.")
    priced = [replace(price.card, count=None) for price in prices.values()]
    return list(dict.fromkeys(map(find_gpu, names))) or priced


def _cards_larger_than(used: str | float | None) -> list[Gpu]:
    largest = max(known_gpus(), key=lambda card: card.memory_bytes)
    used_bytes = with_memory(largest, None, used).used_bytes
    return [card for card in known_gpus() if card.memory_bytes >= used_bytes]


def _most_gpus(card: Gpu, asked: int | None) -> int:
    return 1 if card.is_mig_slice else min(filter(None, (card.count, asked)), default=MOST_GPUS)


def _context(source: Source, deployment: Deployment) -> int:
    try:
        length = deployment.engine.max_model_len(source.model, deployment)
    except Refused as refusal:
        raise InputError(refusal.cause) from None
    if length is None:
        raise InputError("Any deployment fits --max-model-len auto. Give plan a length.")
    return int(length)


def _leading(spaces: Sequence[Space], plans: Sequence[Plan]) -> Space:
    """That of the first plan or, with none, of the largest card."""
    if plans:
        return next(space for space in spaces if space.base.gpu.name == plans[0].gpu)
    return max(spaces, key=lambda space: space.base.gpu.memory_bytes)


def _miss(demand: Demand, space: Space) -> NearestMiss:
    from moemem.search.misses import nearest_miss  # most searches find a plan

    card, beyond = space.base.gpu, []
    if space.most_gpus < MOST_GPUS and not card.is_mig_slice:
        beyond = find_plans(demand, space._replace(most_gpus=MOST_GPUS))
    needed = beyond[0].gpus if beyond else None
    return miss_record(nearest_miss(demand, space), card, space.most_gpus, needed)


def _smaller_elsewhere(
    others: Sequence[Source], demand: Demand, spaces: Sequence[Space], plans: Sequence[Plan]
) -> Iterator[OtherCheckpoint]:
    for space in spaces:
        own = next((each.gpus for each in plans if each.gpu == space.base.gpu.name), math.inf)
        for other in others if own > 1 else ():
            its = demand._replace(workload=demand.workload._replace(model=other.model))
            with suppress(MoememError):  # the flags may name the format of this checkpoint
                for fleet in find_plans(its, space)[:1]:
                    if fleet.gpus < own:
                        yield checkpoint_record(other, fleet)


def _notes(asked: Deployment, keep_layout: bool, as_if: str | None) -> Iterator[str]:
    for name in asked.unsized:
        yield f"{name} is not sized, so plans leave generous room for it."
    if asked.stated_layout() and not keep_layout:
        yield (
            f"plan chooses the layout, in place of {asked.layout}. --keep-layout keeps the flags "
            "that you gave, and `moemem fit` judges them."
        )
    if as_if:
        yield f"The commands name the published checkpoint. Put one in {as_if} in its place."


def _card_notes(
    cards: Sequence[Gpu], plans: Sequence[Plan], prices: Mapping[str, Price]
) -> Iterator[str]:
    for card in cards:
        if any(each.gpu == card.name for each in plans):
            yield from unified_memory_warnings(card)
            if prices and card.name not in prices:
                yield f"The {card.name} has no --price, so its plans come last."
    for name in prices.keys() - {card.name for card in cards}:
        yield f"The {name} has a --price, and is not among the cards of --gpu."
