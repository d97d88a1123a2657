//! Finding out what became of a call that got no answer. The compute's state is the only evidence.

use vmjobs_engine::{Call, Fault, Probe};
use vmjobs_schemas::{Code, Failure, Power};

use super::evidence::{
    compute_of, group_of_new_compute, grown_offline, is_made_by, named_like_the_job, reading_back,
    require_free, time_limit, undeleted,
};
use crate::dynamix::{
    client::Client,
    model::Summary,
    step::{Step, Write},
};

pub async fn probe(client: &Client, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
    let arrived = Ok(Probe::Happened(reading_back()));
    // A call can go on running after its connection drops, so having seen nothing counts only after its limit.
    let once_over = |verdict| {
        if call.elapsed < time_limit(client, &step.write) { Err(still_running()) } else { Ok(verdict) }
    };
    if let Some(group) = group_of_new_compute(&step.write) {
        return match named_like_the_job(client, group, call).await? {
            Some(new) if is_made_by(step, &new, call) => arrived,
            // It may be ours and not filled in yet.
            Some(new) if new.status == "MODELED" => Err(still_running()),
            // Names are unique in a group, so the call can no longer succeed.
            Some(_) => Ok(Probe::Replan),
            None => once_over(Probe::NotSeen),
        };
    }
    if let Write::Delete { permanently, .. } = step.write {
        return match undeleted(client, step.compute, permanently).await? {
            Some(compute) if !matches!(&*compute.status, "DELETING" | "DESTROYING") => {
                once_over(Probe::NotSeen)
            }
            _ => arrived,
        };
    }
    let compute = compute_of(client, step).await?;
    let (summary, shows) = (&compute.summary, step.write.shows_in(&compute));
    let may_be_staged = summary.power() != Power::Stopped && compute.needs_reboot() != Some(false);
    match (shows, &step.write) {
        // The lost reply may have been a 202.
        (Some(true), Write::GrowDisk { boot: true, .. }) if may_be_staged => {
            Ok(Probe::Happened(grown_offline(true)))
        }
        (Some(true), _) => arrived,
        _ if is_under_way(&step.write, summary) => arrived,
        // It may still be STOPPING from the gentle stop before this one.
        (_, Write::PowerOff) => once_over(Probe::NotSeen),
        (Some(false), _) | (None, Write::EjectCd { .. }) => {
            require_free(summary).and(once_over(Probe::NotSeen))
        }
        // This waits too, since the engine goes on to start a compute that the job stopped.
        (None, _) => require_free(summary).and(once_over(Probe::CannotTell(format!(
            "the call got no answer and leaves no trace in {}; its audit log may show it",
            summary.name
        )))),
    }
}

/// Whether the compute is on its way to where `write` takes it.
fn is_under_way(write: &Write, compute: &Summary) -> bool {
    match write {
        Write::Start | Write::Resume => matches!(&*compute.tech_status, "STARTING" | "SCHEDULED"),
        Write::ShutDown { .. } => compute.tech_status == "STOPPING",
        Write::Pause => compute.tech_status == "PAUSING",
        _ => false,
    }
}

fn still_running() -> Fault {
    Fault::Busy(Failure::new(Code::Busy, "the call may still be running"), None)
}
