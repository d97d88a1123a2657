// Redis and the worker are killed and frozen under the page.

import assert from "node:assert/strict";
import {
  ask,
  audit,
  button,
  dialog,
  hasStatus,
  isLive,
  job,
  jobs,
  link,
  lists,
  needs,
  open,
  page,
  region,
  run,
  sees,
  seesNo,
  state,
  visit,
  walk,
} from "./harness.js";

const warning = page.locator("#trouble");

async function showsTheOutage(light, words) {
  await sees(state, light);
  await sees(warning, words);
  await sees(state, "Not live");
  await sees(state, "lab unknown");
  for (const part of [jobs, region("Targets"), region("Throughput")]) await sees(part, "Not current: as of");
}

async function recovers() {
  await isLive();
  await seesNo(page, "Not current");
  assert.equal(await warning.innerText(), "");
}

async function twoJobsHaveRun() {
  await run("a", "missing", "start");
  await run("b", "web-1", "reset");
  await open();
  await lists(jobs, ["b", "a"]);
  await sees(region("Throughput"), "1 succeeded");
}

async function aRedisThatIsFrozenOrKilledIsNamed() {
  for (const [fault, remedy] of [
    ["freeze Redis", "thaw Redis"],
    ["kill Redis", "start Redis"],
  ]) {
    await ask(fault);
    await showsTheOutage("Redis down", "Redis does not answer.");
    await ask(remedy);
    await recovers();
  }
}

async function whatAnotherWorkerDidDuringAFreezeIsCounted() {
  await ask("freeze the worker, and have another run a job");
  await showsTheOutage("Worker down", "The worker does not answer.");
  await ask("thaw the worker");
  await recovers();
  await sees(region("Throughput"), "2 succeeded");
}

async function aTargetWhoseOnlyWorkerHasGoneNeedsAPerson() {
  await sees(state, "spare no worker");
  await sees(needs, "spare: no worker");
}

async function withNoWorkerNothingStandsUnderAnotherAddress() {
  await link(jobs, "a").click();
  await button(job, "Retry").waitFor();
  await ask("kill the worker");
  await sees(job, "Not current");
  await audit("outage");
  await button(job, "Retry").click();
  await sees(dialog, "Nothing was done");
  assert.deepEqual(await dialog.getByRole("button").allTextContents(), ["Back"]);
  await page.keyboard.press("Escape");

  await link(jobs, "b").click();
  await sees(job.getByRole("heading"), /^b$/);
  await sees(job, "The worker does not answer.");
  assert.equal(await job.getByRole("button").count(), 0);
  await link(job, "Close").click();
  await job.waitFor({ state: "hidden" });
  await jobs.getByLabel("Status").selectOption("failed");
  await lists(jobs, []);

  await ask("start the worker");
  await recovers();
  await lists(jobs, ["a"]);
  await visit("job=b");
  await hasStatus("succeeded");
}

async function aLossOfDataNeedsAPerson() {
  await ask("empty Redis");
  await sees(needs, "Redis lost data");
}

async function aRevokedTokenIsExplained() {
  await ask("start a worker that has another token");
  await sees(page, "Your token is no longer accepted.");
}

await walk(
  twoJobsHaveRun,
  aRedisThatIsFrozenOrKilledIsNamed,
  whatAnotherWorkerDidDuringAFreezeIsCounted,
  aTargetWhoseOnlyWorkerHasGoneNeedsAPerson,
  withNoWorkerNothingStandsUnderAnotherAddress,
  aLossOfDataNeedsAPerson,
  aRevokedTokenIsExplained,
);
