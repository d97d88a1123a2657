//! `nodes`, and `node cordon`, `uncordon` and `drain`.

use std::num::NonZeroU32;

use serde_json::json;
use vmjobs::{Job, http::Client, render::printable};
use vmjobs_plumbing::job_files::Jobs;
use vmjobs_schemas::{
    TargetName,
    api::{Allocation, Cordon, DrainPlan, NodeList, NodeView},
};

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
    service::Service,
    submit,
    vm::Subject,
};

const GIB: f64 = (1 << 30) as f64;

#[derive(clap::Args)]
pub struct Options {
    target: TargetName,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let no more VMs come to a node
    Cordon(Node),
    /// Let VMs come to a node again
    Uncordon(Node),
    /// Cordon a node, and migrate its VMs to the others
    Drain(Drain),
}

#[derive(clap::Args)]
pub struct Node {
    #[arg(value_name = "TARGET/NODE")]
    node: Subject,
}

#[derive(clap::Args)]
pub struct Drain {
    #[command(flatten)]
    node: Node,
    /// Print where each VM would go; this changes nothing, and does not cordon
    #[arg(long)]
    dry_run: bool,
    /// Wait for the migrations, and exit with 0 only if the node is then empty
    #[arg(long)]
    wait: bool,
    /// How many VMs move at once [default: 2]
    #[arg(long, value_name = "N")]
    max_parallel: Option<NonZeroU32>,
    /// Print one event a line
    #[arg(long)]
    json: bool,
}

pub async fn list(Options { target, format }: &Options, api: &Client) -> Result<Exit, Failure> {
    let header = ["NODE", "STATE", "GUESTS", "MEMORY_GIB", "FREE_GIB", "CPUS", "STORAGE_GIB"];
    format.list("nodes", &nodes(api, target).await?, header, row)?;
    Ok(Exit::Success)
}

pub async fn run(command: &Command, service: &Service) -> Result<Exit, Failure> {
    match command {
        Command::Cordon(node) => cordon(&service.api()?, node, "cordon").await,
        Command::Uncordon(node) => cordon(&service.api()?, node, "uncordon").await,
        Command::Drain(options) => drain(options, service).await,
    }
}

async fn nodes(api: &Client, target: &TargetName) -> Result<Vec<NodeView>, Failure> {
    let listed = api.get::<NodeList>(&["targets", target, "nodes"], &()).await;
    Ok(listed.map_err(|error| Failure::from(error).about(target))?.nodes)
}

async fn cordon(
    api: &Client,
    Node { node: Subject { target, name } }: &Node,
    verb: &str,
) -> Result<Exit, Failure> {
    let done = api.post_repeatedly(&["targets", target, "nodes", name, verb], &json!({})).await;
    let Cordon { cordoned_by } = done.map_err(|error| Failure::from(error).about(target))?;
    output::note(printable(&match cordoned_by {
        Some(operator) => format!("{name} is cordoned, by {operator}"),
        None => format!("{name} takes VMs again"),
    }));
    Ok(Exit::Success)
}

async fn drain(
    &Drain { ref node, dry_run, wait, max_parallel, json }: &Drain,
    service: &Service,
) -> Result<Exit, Failure> {
    let (api, Subject { target, name }) = (service.api()?, &node.node);
    if !dry_run {
        cordon(&api, node, "cordon").await?;
    }
    let query = Vec::from_iter(max_parallel.map(|count| ("max_parallel", count)));
    let plan = api.get::<DrainPlan>(&["targets", target, "nodes", name, "drain"], &query).await;
    let DrainPlan { jobs, staying } = plan.map_err(|error| Failure::from(error).about(target))?;
    staying.iter().for_each(|(vm, why)| output::note(printable(&format!("{vm} stays on {name}: {why}"))));
    let jobs: Result<Vec<_>, _> = jobs.into_iter().map(Job::from_value).collect();
    let all = jobs.map_err(|problem| {
        Failure::bad_input([format!("this command cannot read the worker's jobs: {problem}")])
    })?;
    let mut exit = if staying.is_empty() { Exit::Success } else { Exit::JobDidNotSucceed };
    if !all.is_empty() {
        let options = submit::Options { dry_run, wait, json, ..Default::default() };
        exit = exit.max(submit::submit_jobs(Jobs { all, ..Jobs::default() }, &options, service).await?);
    }
    if dry_run || !wait || exit == Exit::Unreachable {
        return Ok(exit);
    }
    // A VM may have been on its way there as the node was cordoned.
    let left = nodes(&api, target)
        .await?
        .into_iter()
        .find(|node| node.name == **name && node.online)
        .map(|node| node.guests);
    output::note(printable(&match left {
        Some(0) => format!("{name} is empty"),
        Some(count) => format!("{name} still has {count} of its guests"),
        None => format!("{name} does not answer, so it may not be empty"),
    }));
    Ok(if left == Some(0) { Exit::Success } else { Exit::JobDidNotSucceed })
}

fn row(node: &NodeView) -> [String; 7] {
    let offline = (!node.online).then(|| "offline".to_owned());
    let state: Vec<_> =
        offline.into_iter().chain(node.cordoned_by.as_ref().map(|by| format!("cordoned by {by}"))).collect();
    let storages = node.storages.iter().map(|(name, storage)| format!("{name} {}", share(storage, GIB)));
    [
        node.name.clone(),
        if state.is_empty() { "ready".into() } else { state.join(", ") },
        node.guests.to_string(),
        share(&node.memory, GIB),
        node.free_memory.map(|bytes| amount(bytes, GIB)).unwrap_or_default(),
        share(&node.cpus, 1.0),
        storages.collect::<Vec<_>>().join(", "),
    ]
}

/// `12/64`, or `12/64 (max 77)`.
fn share(Allocation { capacity, allocated, limit }: &Allocation, unit: f64) -> String {
    let limit = limit
        .filter(|limit| Some(*limit) != *capacity)
        .map(|limit| format!(" (max {})", amount(limit, unit)));
    format!(
        "{}/{}{}",
        amount(*allocated, unit),
        capacity.map_or("?".into(), |it| amount(it, unit)),
        limit.unwrap_or_default()
    )
}

fn amount(count: u64, unit: f64) -> String {
    ((count as f64 / unit * 10.0).round() / 10.0).to_string()
}
