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
# Steps are a courtesy, so they hold a job up for no longer than this.
_FOR_STEPS = 2
# Keeps a worker that is stopping, and so ends each stream and long poll at once, from being asked in a tight loop.
_PAUSE = 0.25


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
        if owner == "":
            raise ValueError("an owner must be named")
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
            report = _report(await client._send("POST", ["jobs"], body=encode(job), beside=stream))
            if stream and on_step and not report["replayed"]:
                report = await client._relay_steps(stream, report, on_step)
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
            asked = time.monotonic()
            page: ResultPage = await self._get(["results"], {"cursor": cursor, "wait": f"{_LONG_POLL}s"})
            cursor = page["next"]
            if page["results"] or page["lost_rejections"]:
                yield page
            else:
                await self._move_on_if_cut_short(asked)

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
                async for event in _read_events(stream):
                    if event:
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
        while not has_ended(report):
            asked = time.monotonic()
            async with self._step_stream(report["key"], on_step) as stream:
                report = await self._look_again(report["key"], stream)
                if has_ended(report):
                    break
                if not self._time_left():
                    raise WaitTimeout(report)
                if stream and on_step:
                    report = await self._relay_steps(stream, report, on_step)
                else:
                    await self._move_on_if_cut_short(asked)
        if report["status"] != "succeeded":
            raise JobFailed(report)
        return report

    async def _look_again(self, key: str, stream: httpx.Response | None) -> Report:
        """With no stream to tell of the result, it waits for that."""
        query = {"wait": f"{0 if stream else math.ceil(min(self._time_left(), _LONG_POLL) * 1000)}ms"}
        try:
            return _report(
                await self._send("GET", ["jobs", key, "result"], query, beside=stream, admitted=True)
            )
        except Refused as refusal:
            raise Unreachable(f"job {key} was admitted, but its result is unknown: {refusal}") from refusal

    async def _move_on_if_cut_short(self, asked: float) -> None:
        if time.monotonic() - asked < 1:
            self._workers.move_on()
            await async_sleep(_PAUSE)

    @asynccontextmanager
    async def _step_stream(self, key: str | None, on_step: object) -> AsyncIterator[httpx.Response | None]:
        stream, impatient = None, self._scoped(self._owner, _FOR_STEPS)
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
        self, stream: httpx.Response, job: Report, on_step: Callable[[Step], object]
    ) -> Report:
        """Returns the job as last looked up. A result in the stream could be of another job with this key."""
        # httpx goes by this from the first read of the body on.
        silence = _FOR_STEPS if has_ended(job) else min(self._time_left() + 0.01, _LONGEST_SILENCE)
        stream.request.extensions["timeout"]["read"] = silence
        async for event in _read_events(stream):
            heard = cast(Report, event["data"]) if event else None
            if heard and heard.get("owner") != job.get("owner"):
                continue
            if heard and "step" in heard and heard["step"]:
                await async_call(on_step, heard["step"])
            elif not heard or has_ended(heard):
                job = job if has_ended(job) else await self._look_again(job["key"], stream)
                if has_ended(job):
                    break
            if not self._time_left():
                break
        return job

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
        beside: httpx.Response | None = None,
        admitted: bool = False,
    ) -> httpx.Response:
        """A job that was `admitted` is missing only while a recovery or an upgrade hides it.

        The stream that is open `beside` the request may have the very connection or place that it needs.
        """
        given = {**(query or {}), "owner": self._owner}
        params = {name: value for name, value in given.items() if value is not None}
        attempts = Attempts(self._workers, self._patience, self._deadline, writes=body is not None)
        while True:
            silence = min(self._time_left() + (0.01 if stream else _SHORTEST_TRY), _LONGEST_SILENCE)
            timeout = httpx.Timeout(
                silence, connect=min(silence, _SHORTEST_TRY), pool=_FOR_STEPS if beside else silence
            )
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
                cause = Unreachable(f"no answer from {attempts.url}: {str(error) or type(error).__name__}")
                unsent = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
                failure = Failure(cause, is_unsent=isinstance(error, unsent))
            if beside:
                await beside.aclose()
                beside = None
            await async_sleep(attempts.pause_after(failure))


def _is_from_a_worker(response: httpx.Response) -> bool:
    """A proxy's login page is a 200 too."""
    kind: str = response.headers.get("content-type", "")
    return kind.partition(";")[0].endswith(("json", "event-stream"))


def _report(response: httpx.Response) -> Report:
    report = response.json()
    report = report.get("data", report) if isinstance(report, dict) else None
    if not isinstance(report, dict) or "digest" not in report:
        raise Unreachable(f"{response.url.host} answered {response.status_code}, as no worker would")
    return cast(Report, report)


async def _read_events(stream: httpx.Response) -> AsyncIterator[Event | None]:
    """Until the stream ends or breaks. `None` is its sign of life, after 15 s with no event."""
    parser = EventParser()
    with suppress(httpx.RequestError, httpx.StreamClosed):
        async for chunk in stream.aiter_bytes():
            for event in parser.feed(chunk):
                yield event
    await async_sleep(_PAUSE)
