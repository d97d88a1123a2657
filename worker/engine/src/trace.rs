//! A VM as one run of a job found it and left it, for its history.

use serde_json::{Value, json};
use vmjobs_schemas::{Job, Power, spec::paths::put};

use crate::{driver::View, facts::Facts, record::Record, secrets::hide_in_vm};

/// Each is a state with no secrets, and with `power` and `node` where those are known.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// `None` if there was no VM, or it was not read.
    pub found: Option<Value>,
    /// Likewise.
    pub left: Option<Value>,
}

impl Trace {
    pub(crate) fn of(job: &Job, record: &Record, after: Option<&View>) -> Self {
        let before = record.remedy.as_ref().map_or(record, |remedy| &remedy.failed).before.as_deref();
        Self { found: before.and_then(portrait), left: portrait(&Facts::of(job, after)) }
    }
}

fn portrait(facts: &Facts) -> Option<Value> {
    let mut fields = facts.state.as_object()?.clone();
    let power = facts.power.filter(|power| *power != Power::Unknown);
    fields.extend(power.map(|power| ("power".into(), power.to_string().into())));
    fields.extend(facts.node.clone().map(|node| ("node".into(), node.into())));
    let mut portrait = Value::Object(fields);
    // Every job must see the same VM alike, or it would seem to have been changed in between.
    facts
        .noted_sizes
        .iter()
        .for_each(|(slot, size)| put(&mut portrait, &["disks", slot, "size"], json!(size)));
    hide_in_vm(None, Some(&mut portrait));
    Some(portrait)
}
