"""`models` and `gpus` in the terminal."""

from moemem.api.catalog import KnownGpus, KnownModels
from moemem.report.text import table
from moemem.units import human_bytes


def render_models(result: KnownModels) -> str:
    rows = [(m.id, m.layers, m.experts or "dense", m.quantization or "") for m in result.models]
    if not rows:
        return "No bundled model matches. Any Hub id, folder or config works too."
    return table(("Model", "Layers", "Experts", "Quantization"), rows, "lrrl")


def render_gpus(result: KnownGpus) -> str:
    rows = [
        (gpu.name, gpu.compute_capability, human_bytes(gpu.memory_bytes)) for gpu in result.gpus
    ]
    return table(("GPU", "Compute capability", "Memory that CUDA reports"), rows, "lrr")
