//! A VM as one run of a job found it and left it, for its history.

use serde_json::Value;
use vmjobs_schemas::{Outcome, Power};

use crate::{record::Record, secrets::hide_in_vm};

/// Each is a state with no secrets, and with `power` and `node` where those are known.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// `None` if there was no VM, or it was not read.
    pub found: Option<Value>,
    /// Likewise.
    pub left: Option<Value>,
}

impl Trace {
    pub(crate) fn of(record: &Record, outcome: &Outcome) -> Self {
        let Some(resource) = &outcome.resource else { return Self::default() };
        let before = record.remedy.as_ref().map_or(record, |remedy| &remedy.failed).before.as_ref();
        Self {
            found: before.and_then(|it| portrait(&it.state, it.power, it.node.as_deref())),
            left: outcome
                .state
                .as_ref()
                .and_then(|state| portrait(state, resource.power, resource.node.as_deref())),
        }
    }
}

fn portrait(state: &Value, power: Option<Power>, node: Option<&str>) -> Option<Value> {
    let mut fields = state.as_object()?.clone();
    fields.extend(
        power
            .filter(|power| *power != Power::Unknown)
            .map(|power| ("power".into(), power.to_string().into())),
    );
    fields.extend(node.map(|node| ("node".into(), node.into())));
    let mut portrait = Value::Object(fields);
    hide_in_vm(None, Some(&mut portrait));
    Some(portrait)
}
