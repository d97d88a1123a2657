// A platform that lacks some of what Proxmox VE has, behind a worker that asks for no token.

import { DASHBOARD, hasStatus, isLive, link, page, region, search, sees, walk } from "./harness.js";

async function aVmShowsWhatItsPlatformHas() {
  await page.goto(`${DASHBOARD}/`);
  await isLive();
  await sees(page.getByRole("article", { name: "lab" }), "kubevirt");
  await search("SHOP-1");
  await page.getByRole("link", { name: "VM shop-1" }).click();
  await sees(region("VM"), "kubevirt.run_strategy");
  await sees(region("Snapshots"), "Taken");
  await sees(region("Backups").locator("p"), /./);
  await link(region("History"), "shop-1-create").click();
  await hasStatus("succeeded");
  await sees(region("Asks for"), "spec.disks.root.size");
}

await walk(aVmShowsWhatItsPlatformHas);
