//! `start`, `stop`, `reboot`, `reset`, `read` and `set`: one job on one VM, with no file.

use std::str::FromStr;

use serde_json::{Value, json};
use vmjobs::{Job, Key, Problem};
use vmjobs_plumbing::job_files::Jobs;
use vmjobs_schemas::{Action, Include, Name, Period, TargetName, read_assignments};

use crate::{
    exit::{Exit, Failure},
    service::Service,
    submit,
};

#[derive(Clone)]
pub struct Subject {
    pub target: TargetName,
    pub name: Name,
}

impl FromStr for Subject {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (target, name) = text
            .split_once('/')
            .ok_or_else(|| Problem::new("expected a target, `/` and a name, such as lab/web-1"))?;
        Ok(Self { target: target.parse()?, name: name.parse()? })
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// The VM, by name or id; a Rancher pool is TARGET/CLUSTER/POOL
    #[arg(value_name = "TARGET/VM")]
    subject: Subject,
    /// The job's key, so that the same command again does not run it again; by default a new one
    #[arg(long)]
    key: Option<Key>,
    /// Print what the job would do; this changes nothing, and uses up no key
    #[arg(long)]
    dry_run: bool,
    /// Wait for the result, which is the default
    #[arg(long, overrides_with = "no_wait")]
    wait: bool,
    /// Return once the job is submitted
    #[arg(long, conflicts_with_all = ["dry_run", "timeout"])]
    no_wait: bool,
    /// Stop waiting after this long; the job carries on
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
    /// Print the result as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ShutdownOptions {
    #[command(flatten)]
    job: Options,
    /// How long the guest gets to shut down [default: 60s]
    #[arg(long, value_name = "TIME")]
    grace: Option<Period>,
    /// Cut the power if the guest has not shut down by then
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Set {
    #[command(flatten)]
    options: ShutdownOptions,
    /// Such as memory=8GiB or cpu.cores=4; the value null resets a field
    #[arg(required = true, value_name = "FIELD=VALUE")]
    changes: Vec<String>,
    /// Restart the VM if a change needs that; otherwise it is staged, or refused
    #[arg(long)]
    restart: bool,
}

#[derive(clap::Args)]
pub struct Read {
    #[command(flatten)]
    options: Options,
    /// Any of snapshots, backups and usage, with commas between
    #[arg(long, value_delimiter = ',', value_name = "WHAT")]
    include: Vec<Include>,
}

pub async fn read(Read { options, include }: &Read, service: &Service) -> Result<Exit, Failure> {
    submit(json!({"action": Action::Read, "params": {"include": include}}), options, service).await
}

pub async fn act(action: Action, options: &Options, service: &Service) -> Result<Exit, Failure> {
    submit(json!({"action": action}), options, service).await
}

pub async fn shut_down(
    action: Action,
    options: &ShutdownOptions,
    service: &Service,
) -> Result<Exit, Failure> {
    submit(json!({"action": action, "params": options.params()}), &options.job, service).await
}

pub async fn set(Set { options, changes, restart }: &Set, service: &Service) -> Result<Exit, Failure> {
    let job = json!({
        "action": Action::Update,
        "spec": read_assignments(changes).map_err(|problem| Failure::bad_input([problem]))?,
        "disruption": if *restart { "restart" } else { "none" },
        "params": options.params(),
    });
    submit(job, &options.job, service).await
}

impl ShutdownOptions {
    fn params(&self) -> Value {
        json!({"timeout": self.grace, "force": self.force})
    }
}

async fn submit(mut job: Value, options: &Options, service: &Service) -> Result<Exit, Failure> {
    let (Subject { target, name }, key) = (&options.subject, options.key.clone().unwrap_or_else(Key::random));
    job[if name.contains('/') { "pool" } else { "vm" }] = json!(name);
    (job["target"], job["key"]) = (json!(target), json!(key));
    let job = Job::from_value(job).map_err(|problem| Failure::bad_input([problem]))?;
    let is_worth_telling = options.key.is_none() && !job.only_reads();
    let jobs = Jobs {
        all: vec![job],
        made_up_keys: is_worth_telling.then(|| key.to_string()).into_iter().collect(),
    };
    let Options { dry_run, no_wait, timeout, json, .. } = *options;
    let options = submit::Options { dry_run, wait: !no_wait, timeout, json, ..Default::default() };
    submit::submit_jobs(jobs, &options, service).await
}
