//! Google's errors quote what they were sent, and metadata holds keys and scripts.

use serde_json::Value;
use vmjobs_engine::Fault;
use vmjobs_schemas::Sensitive;

use crate::gce::{
    model::{Instance, parse},
    step::{Edit, Write},
};

const LONGEST_MESSAGE: usize = 4096;

pub fn without_metadata(write: &Write, mut fault: Fault) -> Fault {
    let sent = match write {
        Write::Edit { edit: Edit::Metadata(_), body: Some(body) } => {
            Instance { metadata: parse(body), ..Instance::default() }
        }
        Write::Edit { body: Some(body), .. } | Write::Insert { body, .. } => parse(body),
        _ => Instance::default(),
    };
    let entries = sent.metadata.entries();
    let values =
        entries.values().map(String::as_str).chain(sent.partner_metadata.values().flat_map(texts_within));
    // Shorter ones are words such as `true`, and hiding those would garble the message.
    let secrets: Vec<_> = values.flat_map(str::lines).map(str::trim).filter(|line| line.len() >= 6).collect();
    let message = &mut fault.failure_mut().message;
    // Cut first, to bound the work, but not inside a secret, whose start would then go unrecognised.
    if message.len() > LONGEST_MESSAGE {
        let cut = message.floor_char_boundary(LONGEST_MESSAGE);
        let straddles = |start: &usize| {
            message.get(*start..).is_some_and(|rest| {
                secrets.iter().any(|secret| secret.len() > cut - start && rest.starts_with(secret))
            })
        };
        message.truncate((0..cut).find(straddles).unwrap_or(cut));
    }
    for secret in secrets {
        *message = message.replace(secret, Sensitive::HIDDEN);
    }
    fault
}

fn texts_within(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => fields.values().flat_map(texts_within).collect(),
        Value::Array(items) => items.iter().flat_map(texts_within).collect(),
        other => other.as_str().into_iter().collect(),
    }
}
