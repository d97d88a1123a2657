//! What a job adds to its VM's history, and reading that back. `lib/history.lua` keeps it. These are stored formats.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_engine::{Identity, Trace, changes};
use vmjobs_schemas::{
    Change, Outcome, Owner, Resource, Sensitive, Status, ThingKind,
    api::HistoryEntry,
    spec::paths::{names_along, put},
};

use super::{
    client::Store,
    error::Error,
    notice::Head,
    script::{Request, Script, encode},
};
use crate::config::{Config, HistoryBounds};

/// Of one entry's changes.
const MOST_BYTES: usize = 4096;
const LONGEST_VALUE: usize = 200;
/// A VM with more fields than this is not compared with its last state.
const LARGEST_STATE: usize = 32 << 10;

#[serde_with::skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct HistoryNote {
    uid: String,
    id: String,
    name: Option<String>,
    entry: Option<String>,
    /// Left out where the job has no entry, and so found the VM as it left it.
    found: Option<String>,
    left: Option<String>,
    how: Left,
    bounds: HistoryBounds,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Left {
    Known,
    /// It could not be read, or a write may yet take effect.
    Unknown,
    Deleted,
}

/// One with no `key` is of changes that a job found.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    key: Option<String>,
    owner: Option<Owner>,
    client: Option<String>,
    actor: Option<String>,
    action: Option<String>,
    status: Option<Status>,
    /// The path, and the JSON of the old value and of the new.
    changes: Vec<[String; 3]>,
    omitted: Option<u32>,
    /// No job can have made them.
    outside: Option<bool>,
}

/// A VM's history, as Redis has it.
pub struct StoredHistory {
    pub uid: String,
    pub was_deleted: bool,
    /// The name under which it was last seen.
    pub name: Option<String>,
    pub state: Option<Value>,
    /// Newest first.
    pub entries: Vec<HistoryEntry>,
}

impl HistoryNote {
    /// `None` if the job has not seen a VM that has a uid.
    pub fn of(
        config: &Config,
        head: &Head,
        (status, outcome): (Status, &Outcome),
        trace: Trace,
    ) -> Option<Self> {
        let (bounds, resource) = (config.history_bounds()?, outcome.resource.as_ref()?);
        let has_written = !head.dry_run && (outcome.changed || status == Status::InDoubt);
        let has_deleted =
            outcome.destroys.iter().any(|thing| matches!(thing.kind, ThingKind::Vm | ThingKind::Pool));
        let name = head.pool.clone().or(resource.name.clone());
        let entry = has_written.then(|| entry(head, status, outcome, &trace));
        let keeps_name = outcome.changes.iter().all(|change| !change.path.ends_with(".name"));
        let found = trace
            .found
            .filter(|_| has_written)
            .and_then(|state| fields(state, name.as_deref().filter(|_| keeps_name)));
        let left = trace.left.and_then(|state| fields(state, name.as_deref()));
        let how = match &left {
            _ if status == Status::InDoubt => Left::Unknown,
            Some(_) => Left::Known,
            None if has_written && has_deleted => Left::Deleted,
            None if has_written => Left::Unknown,
            None => return None,
        };
        Some(Self {
            uid: resource.uid.clone()?,
            id: resource.id.clone(),
            name,
            entry,
            found,
            left,
            how,
            bounds,
        })
    }
}

/// A result has the changes of all the job's runs, and the earlier ones have entries of their own.
fn entry(head: &Head, status: Status, outcome: &Outcome, trace: &Trace) -> String {
    let all = match (&trace.found, &trace.left) {
        (Some(found), Some(left)) if outcome.first_error.is_some() => {
            let is_unread = |change: &&Change| {
                change.to == Sensitive::HIDDEN
                    || ["snapshots.", "backup"].iter().any(|start| change.path.starts_with(start))
            };
            changes(found, left)
                .into_iter()
                .chain(outcome.changes.iter().filter(is_unread).cloned())
                .collect()
        }
        _ => outcome.changes.clone(),
    };
    let brief = |value: &Value| match (value.to_string(), value.as_str()) {
        (whole, _) if whole.len() <= LONGEST_VALUE => whole,
        (whole, text) => {
            let text = text.unwrap_or(&whole);
            encode(&format!("{}…", &text[..text.floor_char_boundary(LONGEST_VALUE)]))
        }
    };
    let mut bytes = 0;
    let kept = all.iter().map(|change| [change.path.clone(), brief(&change.from), brief(&change.to)]);
    let kept = kept.take_while(|change| {
        bytes += change.iter().map(String::len).sum::<usize>();
        bytes <= MOST_BYTES
    });
    let changes: Vec<_> = kept.collect();
    encode(&Entry {
        key: Some(head.key.to_string()),
        owner: head.owner.clone(),
        client: head.client.clone(),
        actor: head.actor.clone(),
        action: Some(head.action.clone()),
        status: Some(status),
        omitted: u32::try_from(all.len() - changes.len()).ok().filter(|omitted| *omitted > 0),
        changes,
        outside: None,
    })
}

fn fields(state: Value, name: Option<&str>) -> Option<String> {
    let fields = changes((), state).into_iter().map(|field| (field.path, field.to.to_string()));
    let fields: BTreeMap<_, _> = fields.chain(name.map(|name| ("name".into(), encode(&name)))).collect();
    Some(encode(&fields)).filter(|text| text.len() <= LARGEST_STATE)
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "view", rename = "history")]
struct Read<'a> {
    target: &'a str,
    vm: Option<Identity>,
    spelling: &'a str,
    limit: u32,
}

#[derive(Deserialize)]
struct LastSeen {
    uid: Option<String>,
    how: Option<Left>,
    fields: Option<String>,
}

impl Request for Read<'_> {
    const SCRIPT: Script = Script::Inspect;
    type Reply = LastSeen;
}

impl Store {
    /// The latest `limit` entries of `vm`, or with none, of the one that a job last saw under this name, id or uid.
    pub async fn history(
        &self,
        target: &str,
        vm: Option<&Resource>,
        spelling: &str,
        limit: u32,
    ) -> Result<Option<StoredHistory>, Error> {
        let _turn = self.inspections.pages.acquire().await;
        let ran = self.run(&Read { target, vm: vm.map(Identity::of), spelling, limit }, &[]).await?;
        let LastSeen { uid: Some(uid), how: Some(how), fields: Some(fields) } = ran.reply else {
            return Ok(None);
        };
        let (mut state, mut name) = (json!({}), None);
        for (path, value) in serde_json::from_str::<BTreeMap<String, String>>(&fields)? {
            match names_along(&path) {
                Some(names) => put(&mut state, &names, serde_json::from_str(&value)?),
                None if path == "name" => name = serde_json::from_str(&value)?,
                None => {}
            }
        }
        let oldest = ran.now.timestamp().as_millisecond() - self.history.map_or(0, |bounds| bounds.age);
        let entries = ran.texts.iter().rev().filter_map(|text| read_entry(text));
        let entries = entries.take_while(|entry| entry.at.as_millisecond() > oldest).collect();
        let state = Some(state).filter(|state| *state != json!({}));
        Ok(Some(StoredHistory { uid, was_deleted: how == Left::Deleted, name, state, entries }))
    }
}

fn read_entry(text: &str) -> Option<HistoryEntry> {
    let (at, entry) = text.split_once(' ')?;
    let Entry { key, owner, client, actor, action, status, changes, omitted, outside } =
        serde_json::from_str(entry).ok()?;
    let change =
        |[path, from, to]: [String; 3]| Some(Change { path, from: from.parse().ok()?, to: to.parse().ok()? });
    Some(HistoryEntry {
        at: Timestamp::from_millisecond(at.parse().ok()?).ok()?,
        outside: outside == Some(true),
        changes: changes.into_iter().filter_map(change).collect(),
        omitted: omitted.filter(|omitted| *omitted > 0),
        key,
        owner,
        client,
        actor,
        action,
        status,
    })
}
