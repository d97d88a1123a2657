import socket
from urllib.parse import urlsplit

import pytest
from vmjobs import Refused, Unreachable
from vmjobs.amqp import Publisher


def job(key, action):
    return {"key": key, "target": "lab", "vm": "web-1", "action": action}


@pytest.fixture
def nowhere():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"amqp://guest:hunter2@127.0.0.1:{closed.getsockname()[1]}/%2f"


def test_jobs_wait_in_order_for_the_first_worker_that_ever_runs(vmjobs_worker, nowhere):
    vmjobs_worker.stop()
    vmjobs_worker.namespace += "-new"
    publisher = Publisher([nowhere, vmjobs_worker.amqp_url], namespace=vmjobs_worker.namespace)
    publisher.submit_all([job("1", "reset"), job("2", "stop")])
    publisher.submit(**job("3", "start"))

    vmjobs_worker.start()
    pages, results = vmjobs_worker.client.results(), []
    while len(results) < 3:
        results += [(result["data"]["key"], result["data"]["status"]) for result in next(pages)["results"]]
    assert results == [("1", "succeeded"), ("2", "succeeded"), ("3", "succeeded")]


def test_errors_say_whether_the_job_may_run_and_hold_no_password(vmjobs_servers, nowhere, caplog):
    url = urlsplit(vmjobs_servers.amqp_url)
    wrong_password = url._replace(netloc=f"guest:hunter2@{url.hostname}:{url.port}").geturl()
    for broker, error in [(nowhere, Unreachable), (wrong_password, Refused)]:
        with pytest.raises(error) as raised:
            Publisher(broker, patience=0.5).submit(**job("1", "reset"))
        assert "hunter2" not in str(raised.value) + caplog.text
    for key in (None, "", "a\n"):
        with pytest.raises(ValueError, match="key"):
            Publisher(nowhere).submit(**job(key, "reset"))
