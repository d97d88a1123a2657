"""Prints each result of one client's jobs, also those that came while it was away. Needs `pip install pika`."""

import json
import os

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2f")
namespace = os.environ.get("VMJOBS_NAMESPACE", "vmjobs")
exchange = f"{namespace}.client.{os.environ.get('VMJOBS_CLIENT', 'portal')}"
queue = f"{exchange}.results"

with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.queue_declare(
        queue,
        durable=True,
        # RabbitMQ 4 would drop a result on which this program had died 20 times.
        arguments={"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000},
    )
    channel.queue_bind(queue, exchange, "#")
    channel.basic_qos(prefetch_count=100)
    for method, _, body in channel.consume(queue):
        result = json.loads(body or "")["data"]
        print(result["key"], result["status"], flush=True)
        # Only once it has been acted on. A result may then come twice, with the same `id`.
        channel.basic_ack((method and method.delivery_tag) or 0)
