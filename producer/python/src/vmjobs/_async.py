"""The client of the workers' HTTP API."""

import copy
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any, Self, Unpack, cast

import httpx

from ._errors import JobFailed, Refused, Unreachable, WaitTimeout
from ._io import async_call, async_sleep
from ._retry import Attempts, Failure, Servers
from ._wire import EventParser, encode, has_ended, path_of, split_urls
from .types import BatchView, Event, Job, JobView, Report, ResultPage, Status, Step, VmList, VmView

_LONG_POLL = 30
# Longer than a long poll, and than the gap between an event stream's signs of life.
_LONGEST_SILENCE = 60
# What a request gets even when its deadline is near, and what connecting gets.
_SHORTEST_TRY = 5
# Keeps a server that ends every stream at once from being asked in a tight loop.
_STREAM_PAUSE = 0.25


class AsyncClient:
    """Submits jobs through the workers' HTTP API, and looks things up there.

    `url` is one worker's, or several. After a lost answer, a 429 or a 503 the request goes to the next, for
    up to `patience` seconds. With `owner`, jobs are that owner's, and only what is theirs is seen. Pass
    your own `http` for a private CA or a proxy. Keep one client and share it.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | None = None,
        owner: str | None = None,
        patience: float = 120,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        self._workers = Servers([each.rstrip("/") for each in split_urls(url, ("http://", "https://"))])
        if any("@" in each for each in self._workers.urls):
            raise ValueError("a worker's URL takes no login; give a token")
        self._headers = {"Content-Type": "application/json"}
        if token is not None:
            token = token.strip()
            if not (token and token.isascii() and token.isprintable()):
                raise ValueError("the token must be one line of text")
            self._headers["Authorization"] = f"Bearer {token}"
        self._owner, self._patience, self._deadline = owner, patience, math.inf
        self._owns_http = http is None
        # Every job that is waited for holds a connection.
        self._http = http or httpx.AsyncClient(limits=httpx.Limits(max_keepalive_connections=20))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes the connections, unless they are those of your own `http`, or of another client."""
        if self._owns_http:
            await self._http.aclose()

    def for_owner(self, owner: str) -> Self:
        """A client for this owner, on the same connections."""
        if not owner:
            raise ValueError("an owner must be named")
        return self._scoped(owner, None)

    async def submit(self, **job: Unpack[Job]) -> Report:
        """Returns the job as it stands, once it is admitted. From then on it is not lost."""
        return _report(await self._send("POST", ["jobs"], body=encode(job)))

    async def run(
        self,
        *,
        on_step: Callable[[Step], object] | None = None,
        timeout: float | None = None,
        **job: Unpack[Job],
    ) -> Report:
        """Submits the job and returns its result, or raises `JobFailed`.

        `on_step` is told of each write as it begins, but may miss those of an outage. A `timeout`, in
        seconds, ends the waiting and not the job.
        """
        client = self._scoped(self._owner or job.get("owner"), timeout)
        async with client._step_stream(job.get("key"), on_step) as stream:
            report = await client.submit(**job)
            if not report["replayed"]:
                await client._relay_steps(stream, report, on_step)
        return await client._await_result(report, on_step)

    async def wait(
        self, key: str, *, on_step: Callable[[Step], object] | None = None, timeout: float | None = None
    ) -> Report:
        """Like `run`, for a job that has been admitted."""
        client = self._scoped(self._owner, timeout)
        return await client._await_result(
            _report(await client._send("GET", ["jobs", key, "result"])), on_step
        )

    async def job(self, key: str) -> JobView:
        """A job, its timeline, and why it is waiting."""
        return cast(JobView, await self._get(["jobs", key]))

    async def jobs(
        self,
        *,
        target: str | None = None,
        vm: str | None = None,
        status: Status | None = None,
        batch: str | None = None,
        client: str | None = None,
        since: datetime | None = None,
        page_size: int = 100,
    ) -> AsyncIterator[JobView]:
        """The jobs that fit every filter, newest first. Pages are fetched as they are needed."""
        filters = {"target": target, "vm": vm, "status": status, "batch": batch, "client": client}
        query: dict[str, object] = {**filters, "since": since and since.isoformat(), "limit": page_size}
        while True:
            page = await self._get(["jobs"], query)
            for job in page["jobs"]:
                yield job
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    async def batch(self, id: str) -> BatchView:
        """How far a batch has come."""
        return cast(BatchView, await self._get(["batches", id]))

    async def vm(self, target: str, vm: str) -> VmView:
        """One VM as it is now, with its state."""
        return cast(VmView, await self._get(["targets", target, "vms", vm]))

    async def vms(
        self, target: str | None = None, *, node: str | None = None, labels: Sequence[str] = ()
    ) -> VmList:
        """The VMs of one target, or of all, that have each of `labels`, as in `["team=web", "backup"]`."""
        path = ["vms"] if target is None else ["targets", target, "vms"]
        return cast(VmList, await self._get(path, {"node": node, "label": labels}))

    async def results(self, cursor: str | None = None) -> AsyncIterator[ResultPage]:
        """This client's own results after `cursor`, without end. Store a page's `next` once it is dealt with."""
        while True:
            page: ResultPage = await self._get(["results"], {"cursor": cursor, "wait": f"{_LONG_POLL}s"})
            cursor = page["next"]
            if page["results"] or page["lost_rejections"]:
                yield page

    async def events(
        self,
        *,
        target: str | Sequence[str] = (),
        vm: str | Sequence[str] = (),
        key: str | Sequence[str] = (),
        client: str | Sequence[str] = (),
        status: Status | Sequence[Status] = (),
        steps: bool = False,
        on_connect: Callable[[], object] | None = None,
    ) -> AsyncIterator[Event]:
        """Live events, without end.

        Those of an outage are missed. `on_connect` is called whenever listening has begun, which is the time
        to look up what you were waiting for.
        """
        query = {"target": target, "vm": vm, "key": key, "client": client, "status": status, "steps": steps}
        while True:
            stream = await self._send("GET", ["events"], query, stream=True)
            try:
                if on_connect:
                    await async_call(on_connect)
                async for events in _read_events(stream):
                    for event in events:
                        yield event
            finally:
                await stream.aclose()

    def _scoped(self, owner: str | None, timeout: float | None) -> Self:
        client = copy.copy(self)
        client._owner, client._owns_http = owner, False
        if timeout is not None:
            client._deadline = time.monotonic() + timeout
        return client

    def _time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    async def _await_result(self, report: Report, on_step: Callable[[Step], object] | None) -> Report:
        key = report["key"]
        while not has_ended(report):
            async with self._step_stream(key, on_step) as stream:
                wait = 0 if stream else min(self._time_left(), _LONG_POLL)
                query = {"wait": f"{math.ceil(wait * 1000)}ms"}
                try:
                    report = _report(await self._send("GET", ["jobs", key, "result"], query, admitted=True))
                except Refused as refusal:
                    raise Unreachable(
                        f"job {key} was admitted, but its result is unknown: {refusal}"
                    ) from refusal
                if has_ended(report):
                    break
                if not self._time_left():
                    raise WaitTimeout(report)
                await self._relay_steps(stream, report, on_step)
        if report["status"] != "succeeded":
            raise JobFailed(report)
        return report

    @asynccontextmanager
    async def _step_stream(self, key: str | None, on_step: object) -> AsyncIterator[httpx.Response | None]:
        """Steps are a courtesy, so no job waits for a stream that is not to be had at once."""
        stream, impatient = None, self._scoped(self._owner, None)
        impatient._patience = 0
        if on_step and self._time_left():
            with suppress(Refused, Unreachable):
                stream = await impatient._send("GET", ["events"], {"key": key, "steps": True}, stream=True)
        try:
            yield stream
        finally:
            if stream:
                await stream.aclose()

    async def _relay_steps(
        self, stream: httpx.Response | None, job: Report, on_step: Callable[[Step], object] | None
    ) -> None:
        """Returns when there may be a result. The one in the stream could be of another job with this key."""
        if not stream or not on_step:
            return
        async for events in _read_events(stream):
            for event in events:
                heard = cast(Report, event["data"])
                if heard.get("owner") != job.get("owner"):
                    continue
                if has_ended(heard):
                    return
                if heard.get("step"):
                    await async_call(on_step, heard["step"])
            if not self._time_left():
                return

    async def _get(self, path: Sequence[str], query: Mapping[str, Any] | None = None) -> Any:
        return (await self._send("GET", path, query)).json()

    async def _send(
        self,
        method: str,
        path: Sequence[str],
        query: Mapping[str, Any] | None = None,
        *,
        body: bytes | None = None,
        stream: bool = False,
        admitted: bool = False,
    ) -> httpx.Response:
        """A job that was `admitted` is missing only while a recovery or an upgrade hides it."""
        given = {**(query or {}), "owner": self._owner}
        params = {name: value for name, value in given.items() if value is not None}
        attempts = Attempts(self._workers, self._patience, self._deadline)
        while True:
            silence = min(self._time_left() + (0.01 if stream else _SHORTEST_TRY), _LONGEST_SILENCE)
            timeout = httpx.Timeout(silence, connect=_SHORTEST_TRY)
            url = attempts.url + path_of(path)
            request = self._http.build_request(
                method, url, params=params, content=body, headers=self._headers, timeout=timeout
            )
            try:
                response = await self._http.send(request, stream=stream, follow_redirects=False)
                if response.is_success and _is_from_a_worker(response):
                    return response
                await response.aread()
                failure = Failure.of(response, not_found_passes=admitted)
            except httpx.RequestError as error:
                failure = Failure(
                    Unreachable(f"no answer from {attempts.url}: {str(error) or type(error).__name__}")
                )
            await async_sleep(attempts.pause_after(failure))


def _is_from_a_worker(response: httpx.Response) -> bool:
    """A proxy's login page is a 200 too."""
    kind: str = response.headers.get("content-type", "")
    return kind.partition(";")[0].endswith(("json", "event-stream"))


def _report(response: httpx.Response) -> Report:
    return cast(Report, response.json() if response.status_code == 202 else response.json()["data"])


async def _read_events(stream: httpx.Response) -> AsyncIterator[list[Event]]:
    """The events in each chunk that arrives, until the stream ends or breaks."""
    parser = EventParser()
    with suppress(httpx.RequestError):
        async for chunk in stream.aiter_bytes():
            yield list(parser.feed(chunk))
    await async_sleep(_STREAM_PAUSE)
