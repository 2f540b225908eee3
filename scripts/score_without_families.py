"""How well a model with no family is sized: python -m scripts.score_without_families

Each case of the newest release's table is answered from transformers' tensors, with every family
and every architecture's own rule hidden. It needs the `verify` extra, and takes a few minutes.
"""

from collections import Counter
from unittest.mock import patch

from moemem import MoememError
from moemem.data import bundled_toml
from moemem.model.families.table import FAMILIES
from scripts.vllm_release import tables
from scripts.vllm_release.agreement import TOLERANCES, our_answer


def main() -> None:
    version, errors = tables.tabled_releases()[-1], []
    tally: Counter[str] = Counter()
    for case, theirs in tables.built_cases(version).items():
        try:
            ours = our_answer(case, version, with_cache=False)
        except MoememError:
            tally["declined"] += 1
            continue
        if "refused" in ours or theirs["kernel"] == "refused":
            grade = _refusal_grade("refused" in ours, theirs["kernel"] == "refused")
        elif any(ours[matrix] != int(theirs[matrix]) for matrix in ("w13", "w2")):
            grade = "wrong experts"
        else:
            errors.append(error := ours["parameters"] / int(theirs["parameters"]) - 1)
            grade = "right" if abs(error) <= TOLERANCES["parameters"] else "further off"
        tally[grade] += 1
        if grade != "right":
            print(f"{grade}: {case}: {ours.get('parameters')} for {theirs['parameters']}")
    print(f"vLLM {version}: {dict(tally)}; totals from {min(errors):+.1%} to {max(errors):+.1%}")


def _refusal_grade(by_moemem: bool, by_vllm: bool) -> str:
    if by_moemem and by_vllm:
        return "right"
    return "only moemem refuses" if by_moemem else "only vLLM refuses"


if __name__ == "__main__":
    with (
        patch.dict(FAMILIES, clear=True),
        patch.dict(bundled_toml("vllm/architectures"), clear=True),
    ):
        main()
