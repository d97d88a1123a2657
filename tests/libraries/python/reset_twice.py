"""Resets four VMs side by side, twice. Half of the calls follow their steps."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from vmjobs import AsyncClient, Client

urls, style = sys.argv[1:]
token = os.environ["VMJOBS_TOKEN"]
rounds = [
    [
        {
            "key": f"{round}-{n}",
            "target": "lab",
            "vm": f"web-{n}",
            "action": "reset",
            "on_step": n % 2 and print,
        }
        for n in range(1, 5)
    ]
    for round in range(2)
]


async def with_asyncio():
    async with AsyncClient(urls, token=token) as client:
        for jobs in rounds:
            await asyncio.gather(*(client.run(**job) for job in jobs))


if style == "asyncio":
    asyncio.run(with_asyncio())
else:
    with Client(urls, token=token) as client, ThreadPoolExecutor(4) as threads:
        for jobs in rounds:
            list(threads.map(lambda job: client.run(**job), jobs))
