"""Publishes jobs straight to RabbitMQ, which keeps them while no worker is up. Needs `vmjobs[amqp]`."""

import asyncio
import errno
import math
import ssl
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Unpack
from urllib.parse import unquote, urlsplit

import aio_pika
from aio_pika.abc import AbstractConnection
from aiormq import exceptions as amqp

from ._errors import Refused, Unreachable
from ._retry import Attempts, Failure, Servers
from ._wire import encode, split_urls
from .types import Job

__all__ = ["AsyncPublisher", "Publisher"]

# For connecting, declaring, and each confirm. A broker that is blocked, or cut off from its cluster, is silent.
_LONGEST_SILENCE = 10

# RabbitMQ refuses to declare the queue with any others than the workers'.
_INTAKE_ARGUMENTS: dict[str, Any] = {
    "x-queue-type": "quorum",
    "x-delivery-limit": 1_000_000_000,
    "x-single-active-consumer": True,
}


class AsyncPublisher:
    """`url` is a broker's, or those of a cluster's nodes, which are tried in turn for `patience` seconds.

    Each call has a connection of its own, so there is nothing to close or to repair.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        namespace: str = "vmjobs",
        patience: float = 60,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self._brokers = Servers(split_urls(url, ("amqp://", "amqps://")))
        for parts in map(urlsplit, self._brokers.urls):
            if ssl_context and parts.scheme != "amqps":
                raise ValueError("with `ssl_context`, each URL must start with amqps://")
            if not parts.username and "auth=external" in parts.query.lower():
                raise ValueError(
                    "name the certificate's user in the URL, since workers know a client by that"
                )
        self._namespace, self._patience, self._ssl_context = namespace, patience, ssl_context

    async def submit(self, **job: Unpack[Job]) -> None:
        """Returns once the broker has confirmed the job. From then on it is not lost."""
        await self.submit_all([job])

    async def submit_all(self, jobs: Iterable[Job]) -> None:
        """Submits jobs in order. An error names the first that was not confirmed; those before it will run."""
        unconfirmed = deque((job["key"], encode(job)) for job in map(_with_a_key, jobs))
        attempts = Attempts(self._brokers, self._patience, math.inf, writes=True)
        while unconfirmed:
            before = len(unconfirmed)
            try:
                await self._publish(attempts.url, unconfirmed)
            except (amqp.AMQPError, amqp.ChannelInvalidStateError, OSError) as error:
                failure = _failure(error, urlsplit(attempts.url).hostname, unconfirmed[0][0])
                if len(unconfirmed) < before:
                    attempts = Attempts(self._brokers, self._patience, math.inf, writes=True)
                await asyncio.sleep(attempts.pause_after(failure))

    async def _publish(self, url: str, unconfirmed: deque[tuple[str, bytes]]) -> None:
        connection = await aio_pika.connect(url, ssl_context=self._ssl_context, timeout=_LONGEST_SILENCE)
        try:
            async with asyncio.timeout(_LONGEST_SILENCE):
                await self._declare(connection)
                channel = await connection.channel(publisher_confirms=True, on_return_raises=True)
                exchange = await channel.get_exchange(f"{self._namespace}.jobs", ensure=False)
            # One at a time, so that no job overtakes one that the broker turns down.
            while unconfirmed:
                message = aio_pika.Message(
                    unconfirmed[0][1],
                    content_type="application/json",
                    delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
                    timestamp=datetime.now(UTC),
                    user_id=unquote(urlsplit(url).username or "guest"),
                )
                await exchange.publish(message, "", mandatory=True, timeout=_LONGEST_SILENCE)
                unconfirmed.popleft()
        finally:
            with suppress(amqp.AMQPError, OSError):
                await asyncio.wait_for(connection.close(), 1)

    async def _declare(self, connection: AbstractConnection) -> None:
        """A user who may only publish is refused, which is no error once a worker has run."""
        with suppress(amqp.ChannelAccessRefused):
            channel = await connection.channel()
            # The queue comes first: an exchange with nothing bound to it drops what others publish.
            queue = await channel.declare_queue(
                f"{self._namespace}.intake", durable=True, arguments=_INTAKE_ARGUMENTS
            )
            await queue.bind(
                await channel.declare_exchange(f"{self._namespace}.jobs", "fanout", durable=True), ""
            )


class Publisher:
    """`AsyncPublisher` for code that runs in no event loop."""

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        namespace: str = "vmjobs",
        patience: float = 60,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self._inner = AsyncPublisher(url, namespace=namespace, patience=patience, ssl_context=ssl_context)

    def submit(self, **job: Unpack[Job]) -> None:
        """Returns once the broker has confirmed the job. From then on it is not lost."""
        self.submit_all([job])

    def submit_all(self, jobs: Iterable[Job]) -> None:
        """Submits jobs in order. An error names the first that was not confirmed; those before it will run."""
        asyncio.run(self._inner.submit_all(list(jobs)))


def _with_a_key(job: Job) -> Job:
    """A worker rejects any other bad job with a result. One with no key can have none."""
    key = job.get("key")
    is_printable = isinstance(key, str) and not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in key)
    if not is_printable or key in ("", ".", "..") or key != key.strip() or len(key.encode()) > 255:
        raise ValueError("a job's key must be 1 to 255 bytes of printable text, with no space at either end")
    return job


def _failure(error: Exception, host: str | None, key: str) -> Failure:
    def refused(status: int, code: str) -> Refused:
        kind, detail = f"urn:vmjobs:problem:{code}", f"job {key}: the broker on {host} said: {error}"
        return Refused(
            {"type": kind, "title": "RabbitMQ refused", "status": status, "code": code, "detail": detail}
        )

    if isinstance(error, amqp.ProbableAuthenticationError | amqp.AuthenticationError):
        return Failure(refused(401, "unauthorized"), is_transient=False)
    if isinstance(error, amqp.ChannelAccessRefused | amqp.ConnectionNotAllowed):
        return Failure(refused(403, "forbidden"), is_transient=False)
    # The library drops the broker's reason here, which may also be that the virtual host is still starting.
    if "Connection.OpenOk" in str(error):
        return Failure(Unreachable(f"the broker on {host} does not let this user into that virtual host"))
    if isinstance(error, amqp.ChannelPreconditionFailed):
        return Failure(refused(400, "invalid_request"), is_transient=False)
    cause = Unreachable(
        f"job {key}: no confirm from the broker on {host}: {str(error) or type(error).__name__}"
    )
    return Failure(cause, is_unsent=getattr(error, "errno", None) == errno.ECONNREFUSED)
