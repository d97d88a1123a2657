"""A pytest plugin: the fixture `vmjobs_worker` is a real worker in front of a simulated Proxmox VE.

It needs `vmjobs-worker` and `vmjobs-sim` on the PATH. It starts a private RabbitMQ and Redis, unless
`VMJOBS_TEST_AMQP_URL` and `VMJOBS_TEST_REDIS_URL` name throwaway ones.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import httpx
import pytest

from ._sync import Client

_PATIENCE = 240


class Servers(NamedTuple):
    amqp_url: str
    redis_url: str


class Worker:
    """The target `lab` has the running VMs `web-1` to `web-3`, and the template `tpl-debian`."""

    def __init__(self, servers: Servers, simulator: str, settings: str, folder: Path) -> None:
        self.amqp_url = servers.amqp_url
        self.namespace = f"test-{secrets.token_hex(8)}"
        self.token = secrets.token_hex(16)
        self._simulator, self._folder, self._running = simulator, folder, ExitStack()
        self._settings = f"""
            amqp_url = {json.dumps(servers.amqp_url)}
            redis_url = {json.dumps(servers.redis_url)}
            retry_delay = "20ms"
            settle = "500ms"
            lease = "5s"
            [clients.tests]
            token = "{self.token}"
            amqp_user = {json.dumps(unquote(urlsplit(servers.amqp_url).username or "guest"))}
            targets = ["*"]
            actions = ["*"]
            operator = true
            {settings}"""
        self._address = "127.0.0.1:0"
        self.start()
        self.url = f"http://{self._address}"
        self._http = httpx.Client(trust_env=False)
        #: A client that may do everything.
        self.client = Client(self.url, token=self.token, http=self._http)

    def start(self) -> None:
        """Starts the worker again after `stop`, at the same URL."""
        config, log = self._folder / "worker.toml", self._folder / "worker.log"
        place = f'listen = "{self._address}"\nnamespace = "{self.namespace}"'
        config.write_text(place + self._settings, encoding="utf-8")
        command = [_program("vmjobs-worker"), "run", "--config", str(config)]
        printed = self._running.enter_context(_process(command, log, until='"ready"'))
        self._address = re.findall(r'"address":"([^"]+)"', printed)[0]
        # It takes jobs from the broker a moment before it takes them over HTTP.
        deadline = time.monotonic() + _PATIENCE
        url = f"http://{self._address}/readyz"
        while not (probe := httpx.get(url, trust_env=False, timeout=_PATIENCE)).is_success:
            if time.monotonic() > deadline:
                pytest.fail(f"the worker is not ready: {probe.text}", pytrace=False)
            time.sleep(0.02)

    def stop(self) -> None:
        """Stops the worker, as for an outage."""
        self._running.close()

    def effects(self, vm: str) -> list[str]:
        """What has happened to a VM on the simulator, in order, such as `["config", "reboot"]`."""
        response = self._http.get(f"{self._simulator}/_sim/effects", params={"vm": vm})
        return [effect["kind"] for effect in response.raise_for_status().json()]

    def inject(self, **rule: Any) -> None:
        """Has the simulator fail, as in `inject(fault={"kind": "no_effect"}, writes=True, times=1)`."""
        self._http.post(f"{self._simulator}/_sim/faults", json=rule).raise_for_status()


@pytest.fixture(scope="session")
def vmjobs_servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Servers]:
    """The RabbitMQ and Redis that every test's worker uses, each under a namespace of its own."""
    amqp_url, redis_url = os.environ.get("VMJOBS_TEST_AMQP_URL"), os.environ.get("VMJOBS_TEST_REDIS_URL")
    if amqp_url and redis_url:
        yield Servers(amqp_url, redis_url)
        return
    script = ["bash", str(Path(__file__).with_name("servers"))]
    if any(
        subprocess.run([*script, "find", name], check=False, capture_output=True).returncode
        for name in ("rabbitmq", "redis")
    ):
        pytest.fail(
            f"RabbitMQ or Redis is missing; run: {' '.join(script)} install rabbitmq redis", pytrace=False
        )
    # They last until `cat` sees the end of its input, which it does however this process ends.
    command = [*script, "run", "sh", "-c", 'echo "up $AMQP_URL $REDIS_URL ."; exec cat']
    with _process(
        command, tmp_path_factory.mktemp("vmjobs") / "servers.log", until=r"(?m)^up .* \.$"
    ) as printed:
        yield Servers(*re.findall(r"(?m)^up (\S+) (\S+)", printed)[0])


@pytest.fixture
def vmjobs_config() -> str:
    """Override this to add TOML after the settings of `[targets.lab]`."""
    return ""


@pytest.fixture
def vmjobs_worker(
    vmjobs_servers: Servers, vmjobs_config: str, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Worker]:
    """A worker, a simulator and a namespace that are this test's alone."""
    folder = tmp_path_factory.mktemp("vmjobs")
    with _process(
        [_program("vmjobs-sim"), "proxmox"], folder / "simulator.log", until=r"start_delay.*\n"
    ) as target:
        simulator = re.findall(r"# Listening on (\S+)", target)[0]
        worker = Worker(vmjobs_servers, simulator, f"{target}\n{vmjobs_config}", folder)
        with worker._http:
            yield worker
        worker.stop()


def _program(name: str) -> str:
    return shutil.which(name) or pytest.fail(f"{name} is not on the PATH", pytrace=False)


@contextmanager
def _process(command: Sequence[str], log: Path, *, until: str) -> Iterator[str]:
    """Runs a program, and gives what it has printed once that matches `until`."""
    # Settings that are meant for a real installation must not steer the worker.
    kept = {name: value for name, value in os.environ.items() if not name.startswith("VMJOBS_")}
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=kept) as process,
    ):
        try:
            deadline = time.monotonic() + _PATIENCE
            while not re.search(until, printed := log.read_text(encoding="utf-8", errors="replace")):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start:\n{printed}", pytrace=False)
                time.sleep(0.02)
            yield printed
        finally:
            process.terminate()
