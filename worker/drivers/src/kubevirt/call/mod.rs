//! Sending a step, and finding out what became of one that got no answer.

mod poll;

use serde_json::json;
use vmjobs_engine::{Call, Fault, Prepared, Probe, Sent};
use vmjobs_schemas::{Code, Failure};

pub use self::poll::poll;
use super::api::{INSTANCE_ACTIONS, RESTORE, VM, VM_ACTIONS, operation_name};
use super::model::{Instance, Operation};
use super::operation::{Course, follow};
use super::read::run_state;
use super::remains;
use super::step::{Act, Order, Step, Until};
use super::translate::withdraw_start;
use super::vm::{Vm, vanished};
use crate::kube::{Client, Marker, SECRET, Write};

pub async fn prepare(client: &Client, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
    let read_vm =
        async || Ok::<_, Fault>(run_state(client, call.vm).await?.ok_or_else(|| vanished(call.vm))?);
    let busy = |message| Failure::new(Code::Busy, message);
    match (step.resumes, &step.act) {
        _ if step.withdraws => match withdraw_start(&read_vm().await?)? {
            Some(withdrawal) => (step.act, step.until) = withdrawal,
            None => return Ok(Prepared::Skip),
        },
        (Some(strategy), _) => {
            let vm = read_vm().await?;
            if vm.is_up() {
                return Ok(Prepared::Skip);
            }
            if let Some(restore) = stuck_restore(client, &vm, call).await? {
                (step.act, step.until) = (Act::Write(Write::delete(RESTORE, &restore)), Until::Unlocked);
                return Ok(Prepared::Needed);
            }
            (step.act, step.until) = (Act::start(&vm, strategy), Until::Running { after: None });
            if matches!(step.act, Act::Ask { boot: Some(_), .. }) {
                return Err(Fault::Busy(busy("the guest is still shutting down"), None));
            }
        }
        (None, Act::Ask { order, .. }) => {
            if Act::ask(*order, &read_vm().await?) != step.act {
                return Err(Fault::Stale(busy("the VM was started or stopped meanwhile")));
            }
        }
        // Its name is the job's own, so one that exists is from an earlier run of the job.
        (None, Act::Write(write @ Write::Create { kind, .. })) if *kind == SECRET => {
            if client.exists(&client.namespace, kind, write.target().1).await? {
                return Ok(Prepared::Skip);
            }
        }
        (None, Act::ClearUp { remains, .. }) => match remains::writes(client, remains, call.vm).await? {
            writes if writes.is_empty() => return Ok(Prepared::Skip),
            writes => step.act = Act::ClearUp { remains: remains.clone(), writes },
        },
        (None, Act::Write(_) | Act::CallOff { .. }) => {}
    }
    Ok(Prepared::Needed)
}

/// A job that ends before it has cleared up its restore still owes the VM its start, which that restore forbids.
async fn stuck_restore(client: &Client, vm: &Vm, call: &Call<'_>) -> Result<Option<Operation>, Fault> {
    let name = operation_name(&RESTORE, call.vm, &Marker(call.marker));
    if vm.object.status.restore_in_progress.as_ref() != Some(&name) {
        return Ok(None);
    }
    let stuck = follow(client, &RESTORE, &name)
        .await?
        .filter(|it| matches!(it.course, Course::Stalled(_) | Course::Failed(_)));
    Ok(stuck.map(|it| it.object).filter(|it| !it.metadata.is_deleting()))
}

pub async fn send(client: &Client, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
    match &step.act {
        Act::Write(write) => write.send(client, call).await?,
        Act::CallOff { vm } => client.invoke(&VM, call.vm, "status", vm).await?,
        Act::ClearUp { writes, .. } => remains::remove(client, writes, call).await?,
        Act::Ask { order, .. } => {
            let (kind, action, body) = match order {
                Order::Start => (VM_ACTIONS, "start", json!({})),
                Order::Stop => (VM_ACTIONS, "stop", json!({})),
                Order::Kill => (VM_ACTIONS, "stop", json!({"gracePeriod": 0})),
                Order::Restart => (VM_ACTIONS, "restart", json!({})),
                Order::Reset => (VM_ACTIONS, "restart", json!({"gracePeriodSeconds": 0})),
                Order::Pause => (INSTANCE_ACTIONS, "pause", json!({})),
                Order::Resume => (INSTANCE_ACTIONS, "unpause", json!({})),
            };
            client.invoke(&kind, call.vm, action, &body).await?;
        }
    }
    Ok(sent(step, call))
}

pub async fn probe(client: &Client, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
    match &step.act {
        Act::Write(write) => write.probe(client, call, sent(step, call)).await,
        Act::CallOff { vm: planned } => Ok(match run_state(client, call.vm).await? {
            Some(vm) if planned["metadata"]["resourceVersion"] == vm.object.metadata.version => {
                Probe::NotSeen
            }
            Some(vm) if !vm.has_request("Start") => Probe::Happened(sent(step, call)),
            _ => Probe::Replan,
        }),
        Act::ClearUp { remains, .. } => {
            let is_done = remains::writes(client, remains, call.vm).await?.is_empty();
            Ok(if is_done { Probe::Happened(Sent::DONE) } else { Probe::NotSeen })
        }
        Act::Ask { order, boot } => Ok(match run_state(client, call.vm).await? {
            Some(vm) if has_arrived(*order, &vm, boot.as_deref()) => Probe::Happened(sent(step, call)),
            Some(_) => Probe::NotSeen,
            None => Probe::Replan,
        }),
    }
}

/// The handle of a task is the object that an operator would look at.
fn sent(step: &Step, call: &Call<'_>) -> Sent {
    let (kind, name) = match &step.act {
        _ if step.until == Until::Stored => return Sent::DONE,
        Act::Write(write) => write.target(),
        Act::Ask { .. } | Act::CallOff { .. } | Act::ClearUp { .. } => (&VM, call.vm),
    };
    Sent::Task(format!("{}/{name}", kind.plural))
}

/// A boot that ended for another reason looks the same, and is not ended a second time either.
fn has_arrived(order: Order, vm: &Vm, meant_for: Option<&str>) -> bool {
    let same_boot = vm.boot().filter(|_| vm.boot_uid() == meant_for);
    let is_paused = same_boot.map(Instance::is_paused);
    match order {
        Order::Start => vm.has_request("Start") || (vm.boot().is_some() && same_boot.is_none()),
        Order::Stop if meant_for.is_none() => !vm.is_meant_to_run(),
        Order::Stop | Order::Restart | Order::Reset => {
            same_boot.is_none_or(|boot| boot.metadata.is_deleting()) || vm.has_request("Stop")
        }
        Order::Kill => same_boot.is_none() || (vm.is_being_killed() && !vm.is_meant_to_run()),
        Order::Pause => is_paused != Some(false),
        Order::Resume => is_paused != Some(true),
    }
}
