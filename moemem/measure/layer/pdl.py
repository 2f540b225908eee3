"""Programmatic dependent launch (PDL): a kernel starts while the one before it still runs."""
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


def launch_options(device: torch.device, pdl: bool) -> dict[str, bool]:
    """PDL exists from SM90 on; elsewhere kernels launch plainly."""
    pdl = pdl and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)
    return {"PDL": pdl, "launch_pdl": pdl}


@triton.jit
def wait_for_inputs(PDL: tl.constexpr) -> None:
    """Every kernel's first step, before any load, store or early exit.

    A kernel that left without waiting would release the next one while the last still wrote.
    """
    if PDL:
        gdc_launch_dependents()
        gdc_wait()
