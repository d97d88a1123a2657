// RabbitMQ is killed under the page.

import assert from "node:assert/strict";
import { ask, jobs, lists, open, page, run, sees, state, walk } from "./harness.js";

async function itIsNamedAndWhatRedisHasIsStillShown() {
  await run("before", "web-1", "reset");
  await open();
  await ask("kill RabbitMQ");
  await sees(state, "RabbitMQ down");
  await sees(state, "Not live");
  await sees(page.getByRole("alert"), "No job is admitted");
  await page.reload();
  await lists(jobs, ["before"]);
  assert.equal(await jobs.getByText("Not current").count(), 0);
}

await walk(itIsNamedAndWhatRedisHasIsStillShown);
