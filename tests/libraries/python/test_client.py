import asyncio
import pickle
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from vmjobs import AsyncClient, Client, JobFailed, Refused, Unreachable, WaitTimeout


@pytest.fixture
def vmjobs_config():
    return 'owner_label = "customer"'


def reset(key, vm="web-1"):
    return {"key": key, "target": "lab", "vm": vm, "action": "reset"}


def test_run_tells_of_steps_and_raises_for_what_does_not_succeed(vmjobs_worker):
    client, steps = vmjobs_worker.client, []
    job = reset("a/b?c#é") | {"action": "update", "disruption": "restart", "metadata": {"note": "a\u2028b"}}
    result = client.run(**job, spec={"cpu": {"sockets": 2}, "description": None}, on_step=steps.append)
    assert result["disruptive"] and [step["number"] for step in steps] == [1, 2, 3]
    assert {step["name"] for step in steps} == {"configure", "shutdown", "start"}
    assert client.wait("a/b?c#é") == result

    vmjobs_worker.inject(fault={"kind": "no_effect"}, writes=True, times=1)
    with pytest.raises(JobFailed, match="job ignored ended failed: ") as failed:
        client.run(**reset("ignored") | {"action": "update", "spec": {"description": "x"}})
    assert pickle.loads(pickle.dumps(failed.value)).result["status"] == "failed"
    with pytest.raises(Refused, match="key_conflict"):
        client.run(**reset("ignored"), on_step=print)
    with pytest.raises(Refused, match="not_found"):
        client.wait("unknown")

    for on_step in (None, print):
        with pytest.raises(WaitTimeout, match="later is still queued: .*2200"):
            client.run(
                **reset("later"), not_before=datetime(2200, 1, 1, tzinfo=UTC), timeout=1, on_step=on_step
            )


def test_lists_the_feed_and_owners(vmjobs_worker):
    client, started = vmjobs_worker.client, datetime.now(UTC).replace(microsecond=0)
    client.run(**reset("give") | {"action": "update", "spec": {"labels": {"customer": "c17"}}})
    owners = client.for_owner("c17")
    assert client.run(**reset("give"), owner="c17", batch={"id": "b"})["owner"] == "c17"
    with pytest.raises(JobFailed, match="not_found"):
        owners.run(**reset("other", "web-2"))
    with pytest.raises(Refused, match="owner"):
        owners.run(**reset("another's"), owner="c18")

    assert [job["key"] for job in client.jobs(page_size=1, since=started)] == ["other", "give", "give"]
    assert [job["key"] for job in owners.jobs(status="failed")] == ["other"]
    assert owners.job("give")["action"] == "reset" and owners.batch("b")["succeeded"] == 1
    assert owners.vms()["vms"] == client.vms("lab", labels=["customer=c17"])["vms"] != []
    assert owners.vm("lab", "web-1")["state"]["labels"] == {"customer": "c17"}

    page = next(client.results())
    assert [result["data"]["key"] for result in page["results"]] == ["give", "give", "other"]
    client.submit(**reset("next"))
    assert [result["data"]["key"] for result in next(client.results(page["next"]))["results"]] == ["next"]


def test_events_go_on_after_a_restart(vmjobs_worker):
    client, keys = vmjobs_worker.client, iter(["first", "second"])
    events = client.events(status="succeeded", on_connect=lambda: client.submit(**reset(next(keys))))
    assert next(events)["data"]["key"] == "first"
    vmjobs_worker.stop()
    vmjobs_worker.start()
    # A result may come twice.
    assert any(event["data"]["key"] == "second" for event in events)
    events.close()


def test_the_asynchronous_client_awaits_its_callbacks(vmjobs_worker):
    steps = []

    async def note(step):
        steps.append(step["name"])

    async def run():
        async with AsyncClient(vmjobs_worker.url, token=vmjobs_worker.token) as client:
            await client.run(**reset("async"), on_step=note)
            return [job["key"] async for job in client.jobs()]

    assert (asyncio.run(run()), steps) == (["async"], ["reset"])


def test_a_stream_of_steps_gives_way_to_the_job_that_it_is_for(vmjobs_worker):
    with httpx.Client(limits=httpx.Limits(max_connections=1)) as http:
        client = Client(vmjobs_worker.url, token=vmjobs_worker.token, patience=30, http=http)
        assert client.run(**reset("crowded"), on_step=print)["status"] == "succeeded"


def test_steps_are_heard_after_a_long_silence(vmjobs_worker):
    steps, soon = [], datetime.now(UTC) + timedelta(seconds=3)
    requests = []
    with httpx.Client(event_hooks={"request": [lambda request: requests.append(request.url.path)]}) as http:
        client = Client(vmjobs_worker.url, token=vmjobs_worker.token, http=http)
        client.run(**reset("soon"), not_before=soon, on_step=steps.append)
    assert (len(steps), requests.count("/v1/events")) == (1, 1)


class Mishaps(httpx.HTTPTransport):
    """Spoils one request for each mishap, and then passes them on. The last may be `...`, for ever."""

    def __init__(self, *mishaps):
        super().__init__()
        self.mishaps = list(mishaps)

    def handle_request(self, request):
        mishap = (
            self.mishaps[0] if self.mishaps[1:] == [...] else self.mishaps.pop(0) if self.mishaps else None
        )
        if mishap is None:
            return super().handle_request(request)
        if mishap == "lost":
            super().handle_request(request).read()
            raise httpx.ReadError("the answer was lost")
        if mishap == "other json":
            return httpx.Response(200, json={"status": "ok"})
        if mishap == "page":
            return httpx.Response(200, html="Please log in")
        problem = {"status": mishap, "code": f"code-{mishap}", "detail": "no"}
        return httpx.Response(mishap, json=problem, headers={"content-type": "application/problem+json"})


def test_it_resends_under_the_same_key_and_says_no_more_than_it_knows(vmjobs_worker):
    def run(job, *mishaps, patience=60):
        with httpx.Client(transport=Mishaps(*mishaps)) as http:
            return Client(vmjobs_worker.url, token=vmjobs_worker.token, patience=patience, http=http).run(
                **job
            )

    assert run(reset("once"), "lost", 429, 503)["status"] == "succeeded"
    # As while Redis is recovered.
    assert run(reset("hidden", "web-2"), None, 404)["status"] == "succeeded"
    assert [vmjobs_worker.effects(vm) for vm in ("web-1", "web-2")] == [["reset"], ["reset"]]

    later = reset("later") | {"not_before": "2200-01-01T00:00:00Z"}
    for error, mishaps in [
        (Refused, [429, ...]),
        (Refused, [403]),
        (Unreachable, [503, ...]),
        (Unreachable, ["lost", 429, ...]),
        (Unreachable, ["lost", 401]),
        (Unreachable, ["page"]),
        (Unreachable, ["other json"]),
        (Unreachable, [None, 401]),
    ]:
        with pytest.raises(error):
            run(later, *mishaps, patience=0.5)


def test_what_cannot_work_is_refused_before_anything_is_sent():
    with httpx.Client(transport=httpx.MockTransport(lambda _: pytest.fail("it was sent"))) as http:
        client = Client("http://worker.invalid", http=http)
        for mistake in [
            lambda: Client("amqp://broker.invalid"),
            lambda: Client("http://me:hunter2@worker.invalid"),
            lambda: Client("http://worker.invalid", token="hunter2\nhunter3"),
            lambda: client.for_owner(None),
            lambda: Client("http://worker.invalid", owner=""),
            lambda: client.job(".."),
            lambda: client.submit(**reset("k"), spec={"cpu": {"cores": float("nan")}}),
        ]:
            with pytest.raises(ValueError) as refusal:
                mistake()
            assert "hunter" not in str(refusal.value)
