// Uses the dashboard as whoever is on call would.

import assert from "node:assert/strict";
import {
  act,
  api,
  ask,
  audit,
  becomes,
  button,
  DASHBOARD,
  dialog,
  hasStatus,
  isLive,
  job,
  jobs,
  link,
  lists,
  MARKUP,
  names,
  needs,
  OPERATOR_TOKEN,
  PORTAL_TOKEN,
  page,
  region,
  search,
  sees,
  seesNo,
  signIn,
  submit,
  visit,
  walk,
} from "./harness.js";

const batch = page.getByRole("listitem", { name: "resets" });
const target = page.getByRole("article", { name: "lab" });

async function aWrongTokenIsRefusedAndAPlainClientGetsNoVerbs() {
  await page.goto(`${DASHBOARD}/#job=doubtful`);
  await signIn("wrong");
  await sees(page, "No client has this token.");
  await signIn(PORTAL_TOKEN);
  await hasStatus("in doubt");
  await sees(needs, "Batch resets is paused");
  assert.deepEqual(await page.getByRole("button").allTextContents(), ["Sign out"]);
}

async function aRefusedFilterSaysWhy() {
  await visit("target=secret");
  await sees(jobs, "may not");
  await visit("status=nonsense");
  await sees(jobs.locator(".note"), "nonsense");
  assert.equal(await jobs.getByText("No job matches").count(), 0);
}

async function signingOutClearsTheAddress() {
  await button(page, "Sign out").click();
  await signIn(OPERATOR_TOKEN);
  await isLive();
  assert.equal(page.url(), `${DASHBOARD}/`);
}

async function eachQuestionAboutAJobInDoubtNamesTheJobsThatItTouches() {
  await link(needs, "doubtful").click();
  await sees(job, "whether “reset” took effect");
  await audit("in-doubt");
  await button(job, "Retry").click();
  await names("Run before it", ["behind", "last"]);
  await audit("question");
  await button(dialog, "Back").click();

  await link(jobs, "behind").click();
  await sees(job, "doubtful is in doubt");
  await act(job, "Cancel job", async () => {
    await names("Cancelled", ["dependant"]);
    await names("Still run", ["last"]);
  });
  await hasStatus("cancelled");
  await page.goBack();
  await act(job, "Resolve as failed", async () => {
    await names("Then run", ["last"]);
    await dialog.getByLabel("Note").fill("uptime is 40 days");
  });
  await hasStatus("failed");
  await sees(region("Timeline"), "uptime is 40 days");
  await seesNo(needs, "in doubt");
  await page.keyboard.press("Escape");
  await job.waitFor({ state: "hidden" });
}

async function theFilterFollowsTheAddressBack() {
  await jobs.getByLabel("Status").focus();
  await jobs.getByLabel("Status").selectOption("cancelled");
  await lists(jobs, ["dependant", "behind"]);
  await page.goBack();
  await becomes(() => jobs.getByLabel("Status").inputValue(), "");
}

async function aFailedJobIsRetriedAndKeepsItsPast() {
  await sees(region("Throughput"), /[1-9] failed/);
  const failures = await region("Throughput")
    .getByText(/^\d+ failed/)
    .textContent();
  await link(jobs, MARKUP).click();
  await sees(job, "Permission check failed");
  await act(job, "Retry");
  await hasStatus("succeeded");
  const changes = await region("Changes").getByRole("cell").allTextContents();
  assert.deepEqual(changes, ["cpu.cores", "2", "4", "description", "unset", MARKUP]);
  await sees(region("Timeline"), "Run 2");
  await sees(job.locator("dl"), "Permission check failed");
  await sees(region("Throughput"), "2 succeeded");
  await sees(region("Throughput"), failures);
  assert.equal(await page.locator("img").count(), 1, "only the logo is an image");
}

async function aWaitingJobShowsWhatItAsksForInLocalTimeAndWithoutSecrets() {
  const later = { not_before: "2099-01-01T00:00:00Z" };
  await submit("shrink", "web-3", "update", {
    spec: { memory: "1GiB", cloud_init: { password: "hunter2hunter2" } },
    ...later,
  });
  await submit("remove", "103", "delete", later);
  await visit("job=shrink");
  await sees(region("Asks for"), "1GiB");
  await sees(region("Asks for"), "09:00:00");
  assert.doesNotMatch(await page.locator("body").innerText(), /hunter2|T00:00:00/);
  await visit("job=remove");
  await sees(region("Will destroy"), "The VM and its disks");
}

async function aJobThatWasRejectedSaysWhy() {
  await ask("submit a bad job over AMQP");
  await visit("job=bad");
  await sees(job, /It was rejected: .*explode/);
}

async function oneBoxFindsAKeyAVmABatchAndAnOwner() {
  await submit("theirs", "web-4", "start", { owner: "acme", not_before: "2099-01-01T00:00:00Z" });
  const found = region("Found");
  for (const [text, keys] of [
    ["doubtful", ["doubtful"]],
    ["theirs", ["theirs"]],
    ["acme", ["theirs"]],
  ]) {
    await search(text);
    await lists(found, keys);
  }
  for (const text of ["WEB-3", "103"]) {
    await search(text);
    await sees(found, "VM web-3 (103) on lab");
    await becomes(
      async () => (await found.locator("a.key").allTextContents()).slice(0, 2),
      ["remove", "shrink"],
    );
  }
  await search("resets");
  await link(found, "Batch resets").click();
}

async function aPausedBatchStaysInViewHoweverManyOthersChange() {
  for (let n = 0; n < 55; n++) await submit(`filler-${n}`, "web-5", "read", { batch: { id: `filler-${n}` } });
  assert.ok(!(await api("batches")).batches.some((it) => it.batch === "resets"));
  await visit("all");
  await sees(region("Batches"), "filler-54");
  await sees(batch, "0 of 2 succeeded · 1 failed");
  await link(jobs, "Older").click();
  await link(jobs, "Newest").waitFor();
  assert.ok(
    (await jobs.boundingBox()).y >= (await page.getByRole("main").boundingBox()).y - 1,
    "its top is in view",
  );
  assert.ok((await needs.boundingBox()).y > 0, "what needs a person has not scrolled away");

  await act(target, "Pause");
  await sees(target, "Paused by oncall");
  await act(needs, "Resume", () => sees(dialog, "(reset web-4)"));
  await needs.waitFor({ state: "hidden" });
  await visit("batch=resets");
  await sees(jobs, "lab was paused by oncall");
  await act(target, "Resume");
  await sees(batch, "1 of 2 succeeded");
}

async function aJobOfACancelledBatchOffersNoRetry() {
  await submit("dropped", "web-5", "start", { batch: { id: "dropped" }, not_before: "2099-01-01T00:00:00Z" });
  await visit("batch=dropped&job=dropped");
  await act(region("Batch"), "Cancel rest", () => names("Cancelled", ["dropped (start web-5)"]));
  await sees(job, "It cannot be retried: its batch was cancelled");
  assert.equal(await button(job, "Retry").count(), 0);
}

await walk(
  aWrongTokenIsRefusedAndAPlainClientGetsNoVerbs,
  aRefusedFilterSaysWhy,
  signingOutClearsTheAddress,
  eachQuestionAboutAJobInDoubtNamesTheJobsThatItTouches,
  theFilterFollowsTheAddressBack,
  aFailedJobIsRetriedAndKeepsItsPast,
  aWaitingJobShowsWhatItAsksForInLocalTimeAndWithoutSecrets,
  aJobThatWasRejectedSaysWhy,
  oneBoxFindsAKeyAVmABatchAndAnOwner,
  aPausedBatchStaysInViewHoweverManyOthersChange,
  aJobOfACancelledBatchOffersNoRetry,
);
