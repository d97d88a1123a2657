//! Reading back a call that has returned. A step is done once the compute has settled and shows it.
//!
//! The steps of one plan build on each other, as a delete does on the detaching of a disk. So one that does not
//! show fails at once, rather than when the engine reads the whole spec back.

use std::time::Duration;

use vmjobs_engine::{Call, Completion, Fault, Progress, changes};
use vmjobs_schemas::{Code, Failure, Period};

use super::evidence::{compute_of, group_of_new_compute, named_like_the_job, time_limit, undeleted};
use crate::dynamix::{
    client::Client,
    fields,
    model::Compute,
    step::{Step, Write},
};

/// A power call may return before `techStatus` has even begun to change.
const POWER_LAG: Duration = Duration::from_secs(60);

pub async fn poll(client: &Client, step: &Step, call: &Call<'_>) -> Result<Progress, Fault> {
    if let Some(group) = group_of_new_compute(&step.write) {
        return Ok(match named_like_the_job(client, group, call).await? {
            Some(new) if new.is_in_transit() => Progress::Running,
            Some(new) if new.has_failed() => {
                failed(Code::TaskFailed, format!("the platform left compute {} in ERROR", new.id))
            }
            Some(new) if new.status != "MODELED" => Progress::DONE,
            _ if call.elapsed < time_limit(client, &step.write) => Progress::Running,
            Some(new) => {
                failed(Code::TaskFailed, format!("the platform left compute {} unfinished (MODELED)", new.id))
            }
            None => not_applied("vm"),
        });
    }
    if let Write::Delete { permanently, .. } = step.write {
        return Ok(match undeleted(client, step.compute, permanently).await? {
            None => Progress::DONE,
            Some(compute) if compute.busy().is_some() || call.elapsed < POWER_LAG => Progress::Running,
            Some(compute) => not_applied(&format!("removing vm {}", compute.id)),
        });
    }
    Ok(progress(&step.write, &compute_of(client, step).await?, call.elapsed))
}

fn progress(write: &Write, compute: &Compute, elapsed: Duration) -> Progress {
    let (in_transit, shows) = (compute.summary.is_in_transit(), write.shows_in(compute) != Some(false));
    let has_mtu = |mtu| compute.summary.interfaces.iter().any(|nic| nic.mtu() == Some(mtu));
    match write {
        Write::AttachNetwork { network, .. } if shows && network.mtu.is_some_and(|mtu| !has_mtu(mtu)) => {
            failed(
                Code::Unsupported,
                "spec.dynamix.networks: the platform attached one, and ignored its `mtu`",
            )
        }
        _ if shows && !in_transit => Progress::DONE,
        _ if compute.summary.has_failed() => {
            failed(Code::TaskFailed, "the platform has put the compute in ERROR")
        }
        Write::ShutDown { timeout, or_else_force } if elapsed >= timeout.0 => {
            let message = format!("the guest did not shut down within {timeout}");
            if *or_else_force {
                return Progress::Done(Completion { warning: Some(message), ..Completion::default() });
            }
            failed(Code::Timeout, format!("{message}; params.force would cut the power"))
        }
        Write::ShutDown { .. } => Progress::Running,
        _ if in_transit => Progress::Running,
        Write::Start | Write::Resume | Write::Pause | Write::PowerOff if elapsed < POWER_LAG => {
            Progress::Running
        }
        Write::Start | Write::Resume | Write::Pause | Write::PowerOff => {
            let (lag, state) = (Period(POWER_LAG), &compute.summary.tech_status);
            failed(Code::NotApplied, format!("power: {lag} after the call, the compute is {state}"))
        }
        Write::Snapshot { label } | Write::DeleteSnapshot { label } => {
            not_applied(&format!("snapshots.{label}"))
        }
        _ => not_applied(&missing_fields(write, compute)),
    }
}

/// The fields in which the compute is not as `write` should have left it.
fn missing_fields(write: &Write, compute: &Compute) -> String {
    let mut expected = compute.clone();
    write.apply(&mut expected);
    let missing = changes(fields::state(compute), fields::state(&expected));
    let paths: Vec<_> = missing.iter().map(|change| format!("spec.{}", change.path)).collect();
    if paths.is_empty() { "spec".into() } else { paths.join(", ") }
}

fn not_applied(what: &str) -> Progress {
    failed(Code::NotApplied, format!("{what}: the platform accepted this, and does not show it"))
}

fn failed(code: Code, message: impl std::fmt::Display) -> Progress {
    Progress::Failed(Failure::new(code, message).into())
}
