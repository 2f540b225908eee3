"""moemem's own model file: an architecture, its size-bearing fields and its quantization.

Field names are those of the architecture's Hugging Face config, so that `verify` can hand them to
the other side's model code. Repetition is folded: see docs/models.md.
"""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from moemem.errors import InputError, UnsupportedError
from moemem.model.config import Config

MARK = "moemem_spec"
VERSION = 1
MAX_UNFOLDED = 1_000_000
_KEYS = {MARK, "id", "architecture", "dimensions", "quantization"}
_LINE_WIDTH = 76
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_NAME_LISTS = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules", "targets")
# All else is kept, so that a field which our family overlooks still reaches `verify`.
_NO_SIZE = re.compile(
    r"^_|_token_ids?$|_token_index$|dropout|pdrop|^initializer_|loss|^output_(a|h|s|r.*logits)|"
    r"jitter|^time_step_|^transformers|^(auto_map|use_cache|producer|observer.*|id2label|label2id|"
    r".*_penalty|.*suppress_tokens|bad_words_ids|do_sample|early_stopping|.*repeat_ngram_size|"
    r"m(ax|in)_length|num_beam.*|num_return_sequences|temperature|top_p|typical_p|return_dict.*|"
    r"remove_invalid_values|task_specific_params|finetuning_task|problem_type|pruned_heads|prefix|"
    r"tokenizer_class|torchscript|tf_legacy_loss|use_bfloat16|is_(encoder_)?decoder|"
    r".*cross_attention.*|tie_encoder_decoder|chunk_size_feed_forward|pretraining_tp|.*placeholder)$"
)
# Keys whose values are keyed by module names or groups, and not by fields.
_BY_NAME = ("quantized_layers", "dynamic")


def write_spec(config: Mapping[str, Any], architecture: str, name: str) -> str:
    fields = {key: value for key, value in config.items() if key != "architectures"}
    quantization = fields.pop("quantization_config", None)
    spec = {MARK: VERSION, "id": name, "architecture": architecture}
    spec["dimensions"] = _fold(fields)
    if quantization:
        spec["quantization"] = _fold(quantization)
    return _compact(spec, "") + "\n"


def config_from_spec(spec: Config) -> dict[str, Any]:
    if spec.size(MARK) > VERSION:
        raise UnsupportedError(f"{spec.where} is a spec of a newer format. Upgrade moemem.")
    if unknown := sorted(spec.values.keys() - _KEYS):
        raise InputError(f"{spec.where}: {unknown[0]!r:.60} is no key of a spec: {sorted(_KEYS)}.")
    unfold = _Unfolder(spec.where)
    config: dict[str, Any] = unfold(spec.section("dimensions").values)
    if spec.has("quantization"):
        config["quantization_config"] = unfold(spec.section("quantization").values)
    return config | {"architectures": [spec.text("architecture")]}


def _compact(value: Any, indent: str) -> str:
    """JSON in which whatever fits on a line stays on one."""
    flat, inner = json.dumps(value), indent + "  "
    nested = isinstance(value, dict | list)
    if not nested or len(inner + flat) < _LINE_WIDTH:
        return flat
    if isinstance(value, list):
        if not any(isinstance(item, dict | list | str) for item in value):
            return flat
        lines, (left, right) = [_compact(item, inner) for item in value], "[]"
    else:
        lines = [f"{json.dumps(key)}: {_compact(item, inner)}" for key, item in value.items()]
        left, right = "{}"
    return f"{left}\n" + ",\n".join(inner + line for line in lines) + f"\n{indent}{right}"


def _fold(value: Any, key: str = "") -> Any:
    if key == "quantized_layers" and isinstance(value, dict):
        recipes = {repr(recipe): recipe for recipe in value.values()}
        return {
            name: recipe
            for recipe in recipes.values()
            for name in _fold_names(name for name in value if value[name] == recipe)
        }
    if isinstance(value, dict) and key not in _BY_NAME:
        return {k: _fold(item, k) for k, item in value.items() if not _NO_SIZE.search(k)}
    if not isinstance(value, list):
        return value
    if key in _NAME_LISTS:
        return _fold_names(map(str, value))
    return _fold_runs([_fold(item) for item in value])


def _fold_names(names: Iterable[str]) -> list[str]:
    """`a.1.b`, `a.2.b` becomes `a.{1..2}.b`. The first expert speaks for all."""
    numbers: dict[tuple[str, str], set[int]] = {}
    plain = []
    for name in sorted({re.sub(r"(?<=\.experts\.)\d+(?=\.)", "0", name) for name in names}):
        found = (
            None if name.startswith("re:") else re.search(r"(?<=\.)(0|[1-9]\d*)(?=[.*]|$)", name)
        )
        if found:
            numbers.setdefault((name[: found.start()], name[found.end() :]), set()).add(
                int(found[0])
            )
        else:
            plain.append(name)
    for (head, tail), members in numbers.items():
        for _, run in groupby(enumerate(sorted(members)), key=lambda pair: pair[1] - pair[0]):
            first, *rest = (number for _, number in run)
            plain.append(f"{head}{{{first}..{rest[-1]}}}{tail}" if rest else f"{head}{first}{tail}")
    return plain


def _fold_runs(items: list[Any]) -> list[Any]:
    """Fold each stretch that repeats a short period into `{"repeat": n, "of": period}`."""

    def repeats(at: int, period: int) -> int:
        count, first = 1, repr(items[at : at + period])
        while repr(items[at + count * period : at + (count + 1) * period]) == first:
            count += 1
        return count

    folded, at = [], 0
    while at < len(items):
        options = [
            (period, repeats(at, period)) for period in range(1, min(8, len(items) - at) + 1)
        ]
        period, count = max(options, key=lambda option: option[0] * (option[1] - 1))
        if period * (count - 1) < 4:
            period = count = 1
        folded.append({"repeat": count, "of": items[at : at + period]} if count > 1 else items[at])
        at += period * count
    return folded


class _Unfolder:
    def __init__(self, where: str) -> None:
        self._where, self._room = where, MAX_UNFOLDED

    def __call__(self, value: Any, key: str = "") -> Any:
        self._spend(1)
        if isinstance(value, Mapping):
            expand = self._names if key == "quantized_layers" else lambda name: [name]
            return {name: self(item, k) for k, item in value.items() for name in expand(k)}
        if not isinstance(value, list):
            return value
        items: list[Any] = []
        for item in value:
            if isinstance(item, dict) and item.keys() == {"repeat", "of"}:
                run = Config(item, self._where, f"{key}.")
                for _ in range(run.size("repeat", most=MAX_UNFOLDED)):
                    items += self(run.items("of"))
            else:
                is_name = key in _NAME_LISTS and isinstance(item, str)
                items += self._names(item) if is_name else [self(item)]
        return items

    def _names(self, name: str) -> list[str]:
        found = None if name.startswith("re:") else _RANGE.search(name)
        if not found:
            return [name]
        numbers = range(int(found[1]), int(found[2]) + 1)
        self._spend(len(numbers) * (1 + len(name) // 256))
        return [f"{name[: found.start()]}{number}{name[found.end() :]}" for number in numbers]

    def _spend(self, values: int) -> None:
        self._room -= values
        if self._room < 0:
            raise InputError(f"{self._where} unfolds to more than {MAX_UNFOLDED:,} values.")
