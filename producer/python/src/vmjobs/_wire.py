"""What goes over the wire, with no I/O."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from urllib.parse import quote

from .types import Event, Job, Report


def split_urls(urls: str | Sequence[str], schemes: tuple[str, ...]) -> list[str]:
    lists = [urls] if isinstance(urls, str) else urls
    found = [url.strip() for each in lists for url in each.split(",") if url.strip()]
    if not found or not all(url.lower().startswith(schemes) for url in found):
        raise ValueError(f"give one URL or more, each starting with {' or '.join(schemes)}")
    return found


def path_of(names: Sequence[str]) -> str:
    if any(name in ("", ".", "..") for name in names):
        raise ValueError("a name must not be empty, or only dots")
    return "/v1/" + "/".join(quote(name, safe="") for name in names)


def encode(job: Job) -> bytes:
    def time_as_text(value: object) -> str:
        if isinstance(value, datetime):
            return value.isoformat()
        raise TypeError(f"a job cannot hold a {type(value).__name__}")

    return json.dumps(job, allow_nan=False, ensure_ascii=False, default=time_as_text).encode()


def has_ended(job: Report) -> bool:
    return job["status"] not in ("queued", "running", "retrying")


class EventParser:
    """Reads server-sent events. `iter_lines` would also split at a U+2028 in a job's metadata."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Event | None]:
        """`None` is a sign of life."""
        self._unread += chunk
        if b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            yield from (json.loads(it[5:] or "null") for it in lines if it.startswith(b"data:") or it == b":")
