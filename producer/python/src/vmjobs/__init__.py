"""Submit VM change jobs to vmjobs and follow their results."""

from ._async import AsyncClient
from ._errors import Error, InvalidSignature, JobFailed, Refused, Unreachable, WaitTimeout
from ._sync import Client
from ._webhooks import verify_webhook

__all__ = [
    "AsyncClient",
    "Client",
    "Error",
    "InvalidSignature",
    "JobFailed",
    "Refused",
    "Unreachable",
    "WaitTimeout",
    "verify_webhook",
]
