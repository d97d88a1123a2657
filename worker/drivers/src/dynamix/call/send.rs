//! Sending a write, unless the compute is busy or has no need of it.

use reqwest::StatusCode;
use vmjobs_engine::{Call, Fault, Prepared, Sent};
use vmjobs_schemas::{Code, Failure};

use super::evidence::{
    compute_of, group_of_new_compute, grown_offline, is_made_by, named_like_the_job, reading_back,
    require_free,
};
use crate::dynamix::{
    client::Client,
    model::Summary,
    step::{Step, Write},
};

pub async fn prepare(client: &Client, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
    if let Write::Discard { rg_id } = step.write {
        let found = named_like_the_job(client, rg_id, call).await?;
        let is_useless = |new: &Summary| new.has_failed() || new.status == "MODELED";
        let Some(new) = found.filter(|new| is_made_by(step, new, call) && is_useless(new)) else {
            return Ok(Prepared::Skip);
        };
        *step = Step::new(new.id, Write::Delete { permanently: true, detach_disks: true });
        return Ok(Prepared::Needed);
    }
    if matches!(step.write, Write::Create { .. }) {
        return Ok(Prepared::Needed);
    }
    let compute = compute_of(client, step).await?;
    // A hard stop need not wait for a gentle one.
    if step.write != Write::PowerOff || compute.summary.tech_status != "STOPPING" {
        require_free(&compute.summary)?;
    }
    if let Write::AttachNetwork { known, .. } = &mut step.write {
        known.get_or_insert_with(|| compute.summary.interfaces.iter().map(|nic| nic.mac.clone()).collect());
    }
    Ok(if step.write.shows_in(&compute) == Some(true) { Prepared::Skip } else { Prepared::Needed })
}

pub async fn send(client: &Client, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
    let (name, form) = step.request(call)?;
    match (client.write(name, &form).await, &step.write) {
        (Ok(StatusCode::ACCEPTED), Write::GrowDisk { boot, .. }) => Ok(grown_offline(*boot)),
        (Ok(_), _) => Ok(reading_back()),
        (Err(Fault::Permanent(failure)), _) => explain(client, step, call, failure).await,
        (Err(fault), _) => Err(fault),
    }
}

/// No status is known to mean "busy" or "name taken", so the state has to say why a call was refused.
async fn explain(client: &Client, step: &Step, call: &Call<'_>, mut failure: Failure) -> Result<Sent, Fault> {
    if let Some(group) = group_of_new_compute(&step.write) {
        if matches!(heard(named_like_the_job(client, group, call).await)?, Some(Some(_))) {
            failure.code = Code::AlreadyExists;
        }
    } else if let Some(compute) = heard(compute_of(client, step).await)? {
        require_free(&compute.summary)?;
        let empty_drive = step.write == Write::EjectCd { blind: true } && failure.code == Code::PlatformError;
        if empty_drive || step.write.shows_in(&compute) == Some(true) {
            return Ok(Sent::DONE);
        }
    }
    Err(failure.into())
}

/// A refusal stands if the state cannot be read, unless the controller could not even be asked.
fn heard<T>(read: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match read {
        Err(fault @ Fault::Down(_)) => Err(fault),
        read => Ok(read.ok()),
    }
}
