"""What the two clients do differently. `_sync.py` uses the names that have no `async_`."""

from collections.abc import Callable
from inspect import isawaitable
from time import sleep

from anyio import sleep as async_sleep

__all__ = ["async_call", "async_sleep", "call", "sleep"]


def call(callback: Callable[..., object], *arguments: object) -> None:
    callback(*arguments)


async def async_call(callback: Callable[..., object], *arguments: object) -> None:
    if isawaitable(returned := callback(*arguments)):
        await returned
