//! A job's cloud-init secrets reach no state, change or message.

use serde_json::Value;
use vmjobs_schemas::{Change, Job, Sensitive, Spec};

const FIELDS: [&str; 2] = ["password", "user_data"];

/// A state as results and journals hold it.
pub(crate) fn without_secrets(state: &Spec) -> Value {
    let mut state = state.to_value();
    if let Some(Value::Object(cloud_init)) = state.get_mut("cloud_init") {
        cloud_init.retain(|field, _| !FIELDS.contains(&field.as_str()));
    }
    state
}

pub(crate) fn hide_in_change(job: &Job, change: &mut Change) {
    let is_secret = change.path.strip_prefix("cloud_init.").is_some_and(|field| FIELDS.contains(&field));
    for value in [&mut change.from, &mut change.to] {
        if (is_secret && !value.is_null()) || value.as_str().is_some_and(|text| of(job).any(|s| s == text)) {
            *value = Sensitive::HIDDEN.into();
        }
    }
}

/// Platforms quote what they were sent.
pub(crate) fn hide_in_message(job: &Job, message: &mut String) {
    const LONGEST: usize = 4096;
    // Shorter lines are words such as `users:`, and hiding those would garble the message.
    let lines = of(job).flat_map(str::lines).map(str::trim).filter(|line| line.len() >= 8);
    for secret in of(job).chain(lines.take(1000)) {
        *message = message.replace(secret, Sensitive::HIDDEN);
    }
    message.truncate(message.floor_char_boundary(LONGEST));
}

fn of(job: &Job) -> impl Iterator<Item = &str> {
    let cloud_init = job.vm_spec().cloud_init.value().into_iter();
    let secrets = cloud_init.flat_map(|cloud_init| [&cloud_init.password, &cloud_init.user_data]);
    secrets.filter_map(|secret| secret.value()).map(Sensitive::expose).filter(|secret| !secret.is_empty())
}
