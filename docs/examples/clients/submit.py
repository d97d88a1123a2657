"""Submits a job to RabbitMQ and prints its result. Needs `pip install pika`."""

import json
import os
import sys
import time
from urllib.parse import unquote, urlsplit

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2f")
namespace = os.environ.get("VMJOBS_NAMESPACE", "vmjobs")
job = {
    "key": "order-1235-resize",
    "target": "lab",
    "vm": "web-1",
    "action": "update",
    "spec": {"memory": "6GiB"},
}
bodies: list[bytes] = []

with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    replies = (
        "amq.rabbitmq.reply-to"  # needs no queue, and lasts as long as the channel
    )
    channel.basic_consume(
        replies, lambda *reply: bodies.append(reply[3]), auto_ack=True
    )
    properties = pika.BasicProperties(
        delivery_mode=2,  # persistent
        timestamp=int(time.time()),  # max_age counts from here
        reply_to=replies,
        user_id=unquote(urlsplit(url).username or "guest"),  # says which client this is
    )
    # With confirms and `mandatory`, this raises unless the broker has the job.
    channel.confirm_delivery()
    channel.basic_publish(
        f"{namespace}.jobs", "", json.dumps(job), properties, mandatory=True
    )
    while not bodies:
        connection.process_data_events(time_limit=60)

result = json.loads(bodies[0])
print(json.dumps(result, indent=2))
sys.exit(result["data"]["status"] != "succeeded")
