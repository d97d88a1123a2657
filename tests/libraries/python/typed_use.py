"""For mypy, which in strict mode also fails on an `ignore` that is not needed."""

from vmjobs import AsyncClient, Client


def resize(client: Client) -> bool:
    client.run(key="k", target="lab", vm="a", action="updat")  # type: ignore[arg-type]
    client.run(target="lab", vm="a", action="start")  # type: ignore[call-arg]
    client.run(key="k", target="lab", vm="a", action="update", spec={"ram": "1GiB"})  # type: ignore[arg-type]
    client.run(key="k", target="lab", vm="a", action="update", spec={"image": None})  # type: ignore[arg-type]
    result = client.run(key="k", target="lab", vm="a", action="update", spec={"memory": "8GiB", "cpu": None})
    return result["reboot_required"]


async def failures(client: AsyncClient) -> list[str]:
    return [job["error"]["code"] async for job in client.jobs(status="failed") if job["error"]]
