import { readFileSync } from "node:fs";
import { Configuration, JobFromJSON, JobsApi, JobToJSON } from "./made";

async function main() {
  const { VMJOBS_URL: basePath, VMJOBS_TOKEN: accessToken } = process.env;
  const jobs = new JobsApi(new Configuration({ basePath, accessToken }));
  await jobs.submitJob({
    job: { key: "resize", target: "lab", vm: "web-1", action: "update", spec: { cpu: { cores: 3 } } },
  });
  const { data: result } = await jobs.getResult({ key: "resize", wait: "80s" });
  const listed = (await jobs.listJobs()).jobs.map((job) => job.key);
  const rewritten = JSON.parse(readFileSync("samples.json", "utf8")).map(JobFromJSON).map(JobToJSON);
  console.log(JSON.stringify({ status: result.status, cores: result.state?.cpu?.cores, listed, rewritten }));
}

void main();
