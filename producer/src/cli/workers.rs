use vmjobs::http::Client;
use vmjobs_schemas::api::{WorkerList, WorkerView};

use crate::{
    exit::{Exit, Failure},
    output::Format,
};

pub async fn list(format: Format, api: &Client) -> Result<Exit, Failure> {
    let WorkerList { workers } = api.get(&["workers"], &()).await?;
    format.list("workers", &workers, ["WORKER", "VERSION", "STATE", "JOBS", "TARGETS", "DETAILS"], row)?;
    Ok(Exit::Success)
}

fn row(worker: &WorkerView) -> [String; 6] {
    let names = worker.targets.iter().map(|target| target.name.as_str());
    let outs =
        worker.targets.iter().filter_map(|it| Some(format!("out for {}: {}", it.name, it.out.as_ref()?)));
    [
        worker.id.clone(),
        worker.version.clone(),
        worker.state.to_string(),
        format!("{}/{}", worker.running, worker.capacity),
        names.collect::<Vec<_>>().join(","),
        outs.collect::<Vec<_>>().join("; "),
    ]
}
