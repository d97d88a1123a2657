//! Journals of version 1. The drivers' steps are kept as they are, and only what surrounds them is converted.
//!
//! Steps that were planned are not planned again: the first may be in flight, and has to be probed under its own
//! token. Version 1 did not note which op a step served, but its summaries tell.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;
use vmjobs_schemas::{Change, Failure, Power, Resource, Status, Thing, ThingKind};

use super::{Ending, Entry, Intent, Past, Phase, Restart};
use crate::{
    changes::change,
    driver::{OpKind, Pin},
};

/// How summaries began, the op of each, and whether it was that op's last step. The first that fits counts.
const SUMMARIES: &[(&str, OpKind, bool)] = &[
    ("start again", OpKind::StartAgain, false),
    ("start", OpKind::Start, false),
    ("resume", OpKind::Resume, false),
    ("pause", OpKind::Pause, false),
    ("suspend", OpKind::Pause, false),
    ("shut down", OpKind::Shutdown, false),
    ("stop", OpKind::Shutdown, false),
    ("cut the power", OpKind::PowerOff, false),
    ("power off", OpKind::PowerOff, false),
    ("reboot", OpKind::Reboot, true),
    ("restart", OpKind::Reboot, true),
    ("reset", OpKind::Reset, true),
    ("take snapshot ", OpKind::Snapshot, true),
    ("snapshot ", OpKind::Snapshot, true),
    ("delete snapshot ", OpKind::DeleteSnapshot, false),
    ("roll back to ", OpKind::Rollback, true),
    ("migrate", OpKind::Migrate, true),
    ("restore", OpKind::Undelete, true),
    ("replace every machine", OpKind::Configure, false),
    ("replace ", OpKind::ReplaceBootDisk, false),
    ("import the image", OpKind::ReplaceBootDisk, false),
    ("switch to the new disk", OpKind::ReplaceBootDisk, true),
    ("swap in the new boot disk", OpKind::ReplaceBootDisk, true),
    ("redeploy from ", OpKind::ReplaceBootDisk, true),
];

/// The summaries of the steps that removed a job's whole subject. Of disks, version 1 noted only the slots.
const REMOVALS: &[(&str, ThingKind)] = &[
    ("delete", ThingKind::Vm),
    ("destroy", ThingKind::Vm),
    ("undefine", ThingKind::Vm),
    ("move to the recycle bin", ThingKind::Vm),
    ("remove the pool", ThingKind::Pool),
    ("remove the pool and its machines", ThingKind::Pool),
];

#[derive(Deserialize)]
pub(super) struct Record {
    marker: Uuid,
    started: Timestamp,
    pin: Option<Pin>,
    resource: Option<Resource>,
    done: Vec<Planned>,
    todo: Vec<Planned>,
    token: Uuid,
    intent: Option<Intent>,
    resending: bool,
    restart: OldRestart,
    uncertain: Vec<Change>,
    warnings: Vec<String>,
    reboot_required: bool,
    failed_attempts: u32,
    wait_until: Option<Timestamp>,
    ending: Option<(Status, Failure)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Planned {
    step: Value,
    summary: String,
    changes: Vec<Change>,
    interrupts: bool,
    creates: bool,
    new_id: Option<String>,
    restart: Option<Value>,
}

#[derive(Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum OldRestart {
    NotOwed,
    Owed { step: Value },
    Underway { failed_attempts_before: u32 },
}

impl Record {
    pub fn migrate(self) -> super::Record {
        let (step, attempts_before) = match self.restart {
            OldRestart::NotOwed => (None, 0),
            OldRestart::Owed { step } => (Some(step), 0),
            OldRestart::Underway { failed_attempts_before } => {
                (self.todo.first().map(|planned| planned.step.clone()), failed_attempts_before)
            }
        };
        let migrate = |planned: Planned| planned.migrate(self.pin.as_ref());
        let done: Vec<_> = self.done.into_iter().map(migrate).collect();
        let todo: Vec<_> = self.todo.into_iter().map(migrate).collect();
        let taking = done.iter().chain(&todo).filter(|entry| entry.op == OpKind::Snapshot);
        let snapshot = taking.flat_map(|entry| &entry.unseen).find_map(snapshot_name).map(String::from);
        // A result takes each path's last value from the last read, and leaves out what is then as it was.
        let uncertain = self.uncertain.into_iter().map(|change| Change { to: change.from.clone(), ..change });
        let past = Past { changes: uncertain.collect(), ..Past::default() };
        super::Record {
            marker: self.marker,
            phase: match (self.ending, self.wait_until) {
                (Some((status, failure)), _) => Phase::Unwinding { ending: Ending::new(status, failure) },
                (None, Some(_)) => Phase::Awaiting,
                (None, None) => Phase::Applying,
            },
            locked: self.pin.is_some(),
            pin: self.pin,
            made_vm: done.iter().any(|entry| entry.creates),
            resource: self.resource,
            snapshot,
            completed: done.iter().filter(|entry| entry.completes).map(|entry| entry.op).collect(),
            done,
            todo: todo.into(),
            token: self.token,
            intent: self.intent,
            resending: self.resending,
            touched: !past.changes.is_empty(),
            restart: step.map(|step| Restart { step, sent: false }),
            // Only Dynamix said so, and only of this.
            staged: self.reboot_required.then(|| "disks.boot.size".to_owned()).into_iter().collect(),
            warnings: self.warnings,
            failed_attempts: self.failed_attempts,
            attempts_before,
            past: Some(Box::new(past)),
            ..super::Record::new(self.started)
        }
    }
}

impl Planned {
    fn migrate(self, pin: Option<&Pin>) -> Entry {
        // GCE added its API version in brackets.
        let removal = REMOVALS.iter().find(|(words, _)| self.summary.split(" (").next() == Some(words));
        let known = SUMMARIES.iter().find(|(start, ..)| self.summary.starts_with(start));
        let (op, completes) = match known {
            _ if self.creates => (OpKind::Create, true),
            _ if removal.is_some() => (OpKind::Delete, false),
            Some(&(_, op, completes)) => (op, completes),
            // libvirt's rebuild was one more definition.
            None if self.changes.iter().any(|change| change.path == "image") => {
                (OpKind::ReplaceBootDisk, true)
            }
            None => (OpKind::Configure, false),
        };
        let deleted = self.changes.iter().filter(|_| op == OpKind::DeleteSnapshot).filter_map(snapshot_name);
        let removed = removal.zip(pin).map(|((_, kind), pin)| Thing::new(*kind, &pin.id));
        let destroys = deleted.map(|name| Thing::new(ThingKind::Snapshot, name)).chain(removed).collect();
        // The VM was not journaled as it was before, so the steps' own word for that has to serve.
        let mut unseen = self.changes;
        unseen.extend(self.restart.as_ref().map(|_| change("power", Power::Running, Power::Running)));
        // Nor was its node, and a move to no node in particular named none. The result leaves this change out.
        unseen.extend((op == OpKind::Migrate && unseen.is_empty()).then(|| change("node", (), ())));
        Entry {
            unseen,
            destroys,
            interrupts: self.interrupts,
            creates: self.creates,
            new_id: self.new_id,
            restart: self.restart,
            completes,
            ..Entry::new(op, self.step, self.summary)
        }
    }
}

fn snapshot_name(change: &Change) -> Option<&str> {
    change.path.strip_prefix("snapshots.")
}
