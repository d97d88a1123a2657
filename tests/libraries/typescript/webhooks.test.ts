import assert from "node:assert/strict";
import { test } from "node:test";
import { InvalidSignature, verifyWebhook } from "vmjobs";

const OTHER_SECRET = `whsec_${"A".repeat(32)}`;

test("only what a worker has just signed passes", async (context) => {
  const { body, headers, secret } = JSON.parse(process.env.WEBHOOK ?? "");
  let age = 299;
  context.mock.method(Date, "now", () => (Number(headers["webhook-timestamp"]) + age) * 1000);
  const { data } = await verifyWebhook(Buffer.from(body), new Headers(headers), [OTHER_SECRET, secret]);
  assert.deepEqual("key" in data && data.metadata, { name: "Zoë" });
  assert.equal((await verifyWebhook(body, headers, secret)).id, headers["webhook-id"]);

  for (const forged of [
    () => verifyWebhook(body.replace("web-1", "web-2"), headers, secret),
    () => verifyWebhook(body, headers, OTHER_SECRET),
    () => verifyWebhook(body, { ...headers, "webhook-id": "another" }, secret),
    () => verifyWebhook(body, { ...headers, "webhook-signature": "v1,é" }, secret),
    () => verifyWebhook(body, {}, secret),
  ]) {
    await assert.rejects(forged, InvalidSignature);
  }
  await assert.rejects(verifyWebhook(body, headers, ""), TypeError);
  age = 301;
  await assert.rejects(verifyWebhook(body, headers, secret), /five minutes/);
});
