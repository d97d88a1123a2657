"""Which server to try next, after how long, and when to give up."""

import logging
import random
import time
from dataclasses import dataclass

import httpx

from ._errors import Error, Refused, Unreachable

_log = logging.getLogger("vmjobs")


@dataclass(frozen=True)
class Failure:
    """Why one attempt failed."""

    error: Error
    is_transient: bool = True
    retry_after: float = 0
    #: Any other server would say the same, so the wait holds for them too.
    is_busy: bool = False
    is_unsent: bool = False

    @classmethod
    def of(cls, response: httpx.Response, *, not_found_passes: bool) -> "Failure":
        status, asked = response.status_code, response.headers.get("retry-after", "")
        error: Error
        if response.headers.get("content-type") == "application/problem+json":
            refusal = Refused(response.json())
            error = Unreachable(str(refusal)) if status == 503 else refusal
        else:
            error = Unreachable(f"{response.url.host} answered {status}, as no worker would")
        is_transient = status in (408, 429, 503) or (status == 404 and not_found_passes)
        from_proxy = isinstance(error, Unreachable) and status in (502, 504)
        return cls(error, is_transient or from_proxy, int(asked) if asked.isdecimal() else 0, status == 429)


class Servers:
    """Calls stay with the server that last answered."""

    def __init__(self, urls: list[str]) -> None:
        self.urls = urls
        self.turn = 0

    def move_on(self) -> None:
        self.turn = (self.turn + 1) % len(self.urls)


class Attempts:
    """The attempts at one request. Each server gets one, however short the patience."""

    def __init__(self, servers: Servers, patience: float, deadline: float, *, writes: bool) -> None:
        self._servers, self._patience, self._deadline = servers, patience, deadline
        self._turn = servers.turn
        self._failures = 0
        self._writes, self._may_have_had_effect = writes, False

    @property
    def url(self) -> str:
        return self._servers.urls[self._turn]

    def pause_after(self, failure: Failure) -> float:
        """How long to wait before the next attempt. Raises the error if there is to be none."""
        count, now = len(self._servers.urls), time.monotonic()
        if not self._failures:
            self._deadline = min(self._deadline, now + self._patience)
        self._failures += 1
        self._may_have_had_effect |= isinstance(failure.error, Unreachable) and not failure.is_unsent
        has_untried = self._failures < count
        is_misdirected = isinstance(failure.error, Refused) and failure.error.code == "not_served_here"
        if not failure.is_transient and not (is_misdirected and has_untried):
            raise self._last_word(failure.error)

        self._turn = self._servers.turn = (self._turn + 1) % count
        if has_untried and not failure.is_busy:
            return 0
        backoff = min(0.1 * 2 ** min(self._failures // count, 6), 5.0) * random.uniform(0.5, 1)
        pause: float = max(backoff, failure.retry_after)
        if now + pause > self._deadline:
            raise self._last_word(failure.error)
        if self._failures <= count:
            _log.warning("%s; trying again", failure.error)
        return pause

    def _last_word(self, error: Error) -> Error:
        """A refusal would hide that an earlier attempt may have got through, unless the key is another job's."""
        is_misleading = isinstance(error, Refused) and error.code != "key_conflict"
        return (
            Unreachable(str(error)) if is_misleading and self._writes and self._may_have_had_effect else error
        )
