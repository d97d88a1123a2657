"""The bare loop's work as a Celery task, acknowledged late and with a confirmed result."""

import os
from typing import Any

import redis
import requests
from celery import Celery
from kombu import Queue

NAMESPACE = os.environ["BENCH_NAMESPACE"]
PLATFORM = os.environ["BENCH_PLATFORM"]

app = Celery(broker=os.environ["BENCH_AMQP_URL"])
app.conf.update(
    task_queues=[
        Queue(
            f"{NAMESPACE}.intake",
            no_declare=True,
            queue_arguments={"x-queue-type": "quorum"},
        )
    ],
    task_default_queue=f"{NAMESPACE}.intake",
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
    broker_transport_options={"confirm_publish": True},
    worker_prefetch_multiplier=32,
    worker_enable_remote_control=False,
)

keys = redis.Redis.from_url(os.environ["BENCH_REDIS_URL"])
idle: list[tuple[requests.Session, Any]] = []


def connect() -> tuple[requests.Session, Any]:
    session = requests.Session()
    session.trust_env = False
    session.headers["Authorization"] = "PVEAPIToken=bench"
    return session, app.connection_for_write().Producer()


def read(session: requests.Session, vm: str) -> dict[str, Any]:
    rows = session.get(f"{vm}/pending").json()["data"]
    status = session.get(f"{vm}/status/current").json()["data"]
    return {"power": status["status"]} | {row["key"]: row["value"] for row in rows}


@app.task(name="update")
def update(job: dict[str, Any]) -> None:
    if not keys.set(f"{NAMESPACE}:{job['key']}", 1, nx=True):
        return
    try:
        session, producer = idle.pop()
    except IndexError:
        session, producer = connect()
    vm = f"{PLATFORM}/{job['vm'].removeprefix('vm-')}"
    change = job["spec"] | {"digest": read(session, vm)["digest"]}
    session.put(f"{vm}/config", data=change).raise_for_status()
    producer.publish(
        {
            "data": {
                "key": job["key"],
                "status": "succeeded",
                "state": read(session, vm),
            }
        },
        exchange=f"{NAMESPACE}.events",
        routing_key="job.succeeded.lab",
        delivery_mode=2,
    )
    idle.append((session, producer))
