// Submits a job to RabbitMQ and prints its result. Needs `npm install amqplib`.
import amqp from "amqplib";

const url = process.env.AMQP_URL ?? "amqp://guest:guest@127.0.0.1:5672/%2f";
const namespace = process.env.VMJOBS_NAMESPACE ?? "vmjobs";
const job = { key: "order-1236-resize", target: "lab", vm: "web-1", action: "update", spec: { memory: "8GiB" } };

const connection = await amqp.connect(url);
const channel = await connection.createConfirmChannel();
const queue = "amq.rabbitmq.reply-to"; // needs no queue, and lasts as long as the channel

const reply = await new Promise((resolve, reject) => {
  channel.consume(queue, resolve, { noAck: true }).catch(reject);
  channel.on("return", () => reject(new Error("no queue took the job")));
  const options = {
    persistent: true,
    mandatory: true,
    timestamp: Math.floor(Date.now() / 1000), // max_age counts from here
    replyTo: queue,
    userId: decodeURIComponent(new URL(url).username || "guest"), // says which client this is
  };
  // Once the callback has run without an error, the broker has the job.
  channel.publish(`${namespace}.jobs`, "", Buffer.from(JSON.stringify(job)), options, (error) => {
    if (error) reject(error);
  });
});
await connection.close();

const result = JSON.parse(reply.content);
console.log(JSON.stringify(result, null, 2));
process.exitCode = result.data.status === "succeeded" ? 0 : 1;
