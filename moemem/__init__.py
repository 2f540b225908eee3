"""How much GPU memory a Mixture-of-Experts model takes when vLLM serves it.

These names are the whole public interface. Each is imported on first use, so that a command loads
only what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from moemem.errors import InputError, MoememError, UnsupportedError

if TYPE_CHECKING:
    from moemem.api.audit import audit
    from moemem.api.audit_results import AuditResult
    from moemem.api.check import check
    from moemem.api.check_results import CheckResult
    from moemem.api.estimate import estimate
    from moemem.api.estimate_results import EstimateResult
    from moemem.api.fit import fit
    from moemem.api.fit_results import FitResult, PlanResult
    from moemem.api.plan import plan
    from moemem.api.verify import verify
    from moemem.api.verify_results import VerifyResult

__version__ = "0.1.0"
__all__ = [
    "AuditResult",
    "CheckResult",
    "EstimateResult",
    "FitResult",
    "InputError",
    "MoememError",
    "PlanResult",
    "UnsupportedError",
    "VerifyResult",
    "audit",
    "check",
    "estimate",
    "fit",
    "plan",
    "verify",
]

_MODULE_OF_RESULT = {
    "AuditResult": "audit_results",
    "CheckResult": "check_results",
    "EstimateResult": "estimate_results",
    "FitResult": "fit_results",
    "PlanResult": "fit_results",
    "VerifyResult": "verify_results",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'moemem' has no attribute {name!r}")
    return getattr(import_module(f"moemem.api.{_MODULE_OF_RESULT.get(name, name)}"), name)
