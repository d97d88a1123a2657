// Rollouts, VMs, nodes, schedules and workers; then a phone, with a keyboard alone.

import assert from "node:assert/strict";
import {
  act,
  api,
  audit,
  becomes,
  dialog,
  hasStatus,
  job,
  jobs,
  link,
  lists,
  names,
  needs,
  open,
  PHONE,
  page,
  photograph,
  region,
  run,
  search,
  sees,
  visit,
  walk,
} from "./harness.js";

const LONG_KEY = "rollout-of-the-new-processor-model-2030:lab:101";
const focused = () =>
  page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

async function aRolloutShowsItsHealthAndIsUndone() {
  await run("safety", "101", "snapshot", { params: { snapshot: "before-cores" } });
  const change = { spec: { cpu: { cores: 4 } }, disruption: "restart", verify: true, batch: { id: "cores" } };
  await run(LONG_KEY, "web-1", "update", change);
  await open();
  await link(region("Batches"), "cores").click();
  await sees(region("Health"), "1 healthy");
  await photograph("rollout");
  await act(region("Batch"), "Undo", () => sees(dialog, /update .*cpu.cores 2/));
  await sees(page.getByRole("listitem", { name: "undo:cores" }), "1 of 1 succeeded");
}

async function aBatchCountsItsJobsInDoubtApart() {
  await visit("batch=resets");
  await sees(region("Batch"), "0 of 1 succeeded · 1 in doubt");
}

async function aVmHasItsStateSnapshotsBackupsAndHistory() {
  await run("copy", "web-1", "backup");
  await search("web-1");
  await link(page, "VM web-1 (101) on lab").click();
  await sees(region("VM"), "cpu.cores");
  await sees(region("Snapshots"), "before-cores");
  await sees(region("Backups"), "vzdump");
  await sees(region("History"), "cpu.cores 4 → 2");
  for (const key of ["safety", LONG_KEY]) await link(region("Latest jobs"), key).waitFor();
  await audit("vm");
}

async function aNodeIsDrained() {
  await link(page, "Jobs").click();
  await link(page, "Nodes").click();
  const node = page.getByRole("article", { name: "pve1" });
  await sees(node, /Memory: .* GiB of .* allocated/);
  await sees(node, "2 guests");
  await audit("nodes");
  await act(node, "Drain", async () => {
    await sees(region("Move"), /(web-1|101) to pve3/);
    await sees(region("Stay"), "container");
  });
  await sees(region("Batch"), "1 of 1 succeeded");
  await page.goBack();
  await sees(node, "1 guest");
  await sees(node, "Cordoned by oncall");
  await act(node, "Uncordon");
  await node.getByRole("button", { name: "Cordon", exact: true }).waitFor();
}

async function schedulesAndWorkersAreListed() {
  await link(page, "Workers").click();
  await sees(region("Workers").getByRole("cell"), "live");
  await link(page, "Schedules").click();
  // It fires at 02:00 in Berlin, and the browser is in Tokyo.
  await sees(region("Schedules").getByRole("row", { name: "yearly" }), "10:00:00");
}

async function onAPhoneNothingIsCutOff() {
  await page.setViewportSize(PHONE);
  await page.locator("#session span").evaluate((name) => name.append("-of-a-client-with-a-very-long-name"));
  await audit("phone-schedules");
  await link(page, "Jobs").click();
  await link(jobs, LONG_KEY).waitFor();
  await audit("phone");
  const cut = await jobs
    .locator("td")
    .evaluateAll((cells) => cells.filter((it) => it.scrollWidth > it.clientWidth).length);
  assert.equal(cut, 0);
  await link(page.getByRole("article", { name: "lab" }), "1").click();
  await lists(jobs, ["doubtful"]);
  const { y, height } = await link(jobs, "doubtful").boundingBox();
  assert.ok(y > 0 && y + height < PHONE.height, "the list that a count filters comes into view");
  await link(jobs, "Clear the filter").click();
  await link(jobs, LONG_KEY).waitFor();
  await photograph("phone-jobs");
}

async function tabTo(name, key = "Tab") {
  for (let presses = 0; (await focused()) !== name; presses++) {
    assert.ok(presses < 60, `${key} reaches ${name}`);
    await page.keyboard.press(key);
  }
}

async function theFocusKeepsItsSubjectAsRowsArrive() {
  await tabTo("doubtful");
  await run("newcomer", "web-1", "read");
  await link(jobs, "newcomer").waitFor();
  assert.equal(await focused(), "doubtful");
}

async function aJobIsResolvedByKeyboardAlone() {
  await page.keyboard.press("Enter");
  await hasStatus("in doubt");
  await audit("phone-job");
  assert.ok((await needs.boundingBox()).y < (await job.boundingBox()).y, "the panel covers no warning");
  await page.keyboard.press("Shift+Tab");
  assert.ok(
    await page.evaluate(() => document.activeElement.closest("#top") !== null),
    "Tab skips what is hidden",
  );
  await page.keyboard.press("Escape");
  await job.waitFor({ state: "hidden" });

  await page.keyboard.press("/");
  await page.keyboard.type("web-2\n");
  await lists(region("Found"), ["behind", "doubtful"]);
  await tabTo("doubtful");
  await page.keyboard.press("Enter");
  await hasStatus("in doubt");
  await tabTo("Resolve as succeeded");
  await page.keyboard.press("Enter");
  await names("Run if it then succeeds", ["behind"]);
  await tabTo("Resolve as succeeded");
  await page.keyboard.press("Enter");
  await hasStatus("succeeded");
  await page.keyboard.press("Escape");
  await becomes(focused, "doubtful");
  assert.equal((await api("jobs/behind?wait=30s")).status, "succeeded");
}

await walk(
  aRolloutShowsItsHealthAndIsUndone,
  aBatchCountsItsJobsInDoubtApart,
  aVmHasItsStateSnapshotsBackupsAndHistory,
  aNodeIsDrained,
  schedulesAndWorkersAreListed,
  onAPhoneNothingIsCutOff,
  theFocusKeepsItsSubjectAsRowsArrive,
  aJobIsResolvedByKeyboardAlone,
);
