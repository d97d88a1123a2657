"""Checks a webhook's request, as Standard Webhooks describes."""

import base64
import hmac
import json
import time
from collections.abc import Iterable, Sequence
from typing import Protocol, cast

from ._errors import InvalidSignature
from .types import Event

# How far a request's time may be from ours, in seconds. An older one may be a replay.
_TOLERANCE = 300


class Headers(Protocol):
    """The headers of any web framework."""

    def items(self) -> Iterable[tuple[str, str]]: ...


def verify_webhook(body: bytes | str, headers: Headers, secret: str | Sequence[str]) -> Event:
    """Returns the event in a request, or raises `InvalidSignature`.

    `body` must be as it arrived, not parsed and written again. Of several secrets, any one will do.
    """
    keys = [_key(each) for each in ([secret] if isinstance(secret, str) else secret)]
    found = {name.lower(): value for name, value in headers.items()}
    id, sent, signatures = (found.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature"))
    if not (id + sent + signatures).isascii() or not sent.isdecimal() or len(sent) > 12:
        raise InvalidSignature("the request's webhook headers are missing or malformed")
    if abs(time.time() - int(sent)) > _TOLERANCE:
        raise InvalidSignature("the request's time is over five minutes from this machine's")
    signed = f"{id}.{sent}.".encode() + (body.encode() if isinstance(body, str) else body)
    for key in keys:
        expected = "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
        if any(hmac.compare_digest(expected, given) for given in signatures.split()):
            return cast(Event, json.loads(body))
    raise InvalidSignature("no signature fits the secret and the body")


def _key(secret: str) -> bytes:
    key = base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
    # Anybody could sign with the empty key of a variable that is not set.
    if len(key) < 24:
        raise ValueError("a webhook's secret is `whsec_` and 24 bytes or more in base64")
    return key
