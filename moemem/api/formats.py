"""A checkpoint's format in a word, and the same model's checkpoints in narrower ones."""

from collections import Counter

from moemem.engines import Deployment
from moemem.model.description import Model
from moemem.model.quantization import Scheme
from moemem.results.words import DTYPE_NAMES
from moemem.sources.load import Source
from moemem.sources.siblings import siblings_of
from moemem.weights.folding import fold

_UNQUANTIZED_BITS = 16


def main_scheme(model: Model) -> Scheme | None:
    """That of most routed experts or, in a dense model, of most quantized matrices."""
    if not model.quantization:
        return None
    layers = fold(model, model.quantization).layers
    schemes = [layer.experts[1] for layer in layers if layer.experts]
    schemes = schemes or [scheme for layer in layers for _, scheme in layer.modules if scheme]
    return Counter(schemes).most_common(1)[0][0] if schemes else None


def format_name(model: Model) -> str:
    scheme = main_scheme(model)
    return str(scheme).split()[0] if scheme else DTYPE_NAMES.get(model.dtype, model.dtype)


def narrower_checkpoints(source: Source, deployment: Deployment) -> list[Source]:
    """The widest first. A revision or an override makes it another model, which has none."""
    if deployment.revision or deployment.hf_overrides:
        return []
    narrower = [
        each for each in siblings_of(source) if main_bits(each.model) < main_bits(source.model)
    ]
    return sorted(narrower, key=lambda each: -main_bits(each.model))


def main_bits(model: Model) -> int:
    scheme = main_scheme(model)
    return scheme.bits if scheme else _UNQUANTIZED_BITS
