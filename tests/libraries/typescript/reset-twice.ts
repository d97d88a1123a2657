// Resets four VMs side by side, twice. Half of the calls follow their steps.

import { Client } from "vmjobs";

const client = new Client(process.argv[2], { token: process.env.VMJOBS_TOKEN });
for (const round of [1, 2]) {
  const reset = (n: number) =>
    client.run(
      { key: `${round}-${n}`, target: "lab", vm: `web-${n}`, action: "reset" },
      { onStep: n % 2 ? console.log : undefined },
    );
  await Promise.all([1, 2, 3, 4].map(reset));
}
