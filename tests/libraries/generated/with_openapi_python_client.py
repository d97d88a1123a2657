import json
import os
from pathlib import Path

from made import AuthenticatedClient
from made.api.jobs import get_result, list_jobs, submit_job
from made.models import Action, Cpu, Job, Spec

client = AuthenticatedClient(os.environ["VMJOBS_URL"], os.environ["VMJOBS_TOKEN"])
job = Job(key="resize", target="lab", vm="web-1", action=Action.UPDATE, spec=Spec(cpu=Cpu(cores=3)))
submit_job.sync(client=client, body=job)
result = get_result.sync("resize", client=client, wait="80s").data
seen = {
    "status": result.status,
    "cores": result.state.cpu.cores,
    "listed": [job.key for job in list_jobs.sync(client=client).jobs],
    "rewritten": [Job.from_dict(job).to_dict() for job in json.loads(Path("samples.json").read_bytes())],
}
print(json.dumps(seen))
