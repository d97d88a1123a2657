import json
import os
from pathlib import Path

from openapi_client import ApiClient, Configuration, Job, JobsApi

client = ApiClient(Configuration(os.environ["VMJOBS_URL"], access_token=os.environ["VMJOBS_TOKEN"]))
jobs = JobsApi(client)
# `from_dict` sets every field that is left out to None.
job = {"key": "resize", "target": "lab", "vm": "web-1", "action": "update", "spec": {"cpu": {"cores": 3}}}
jobs.submit_job(Job.from_dict(job))
result = jobs.get_result("resize", wait="80s").data
samples = [Job.from_dict(job) for job in json.loads(Path("samples.json").read_bytes())]
seen = {
    "status": result.status,
    "cores": result.state.cpu.cores,
    "listed": [job.key for job in jobs.list_jobs().jobs],
    "rewritten": client.sanitize_for_serialization(samples),
}
print(json.dumps(seen))
