//! A job's passwords and user data, and the queries of URLs, reach no state, change, step or message.
//!
//! A mask must not give away what it covers. Anyone can fill the gap in "already e(hidden)ists", so a secret that
//! ordinary text could hold by chance is never masked in place.

use serde_json::Value;
use vmjobs_schemas::{Change, Code, Failure, Job, Outcome, Resource, Sensitive, Spec, VmSpec};

use crate::changes::is_within;

const FIELDS: [&str; 2] = ["password", "user_data"];
/// The fields that may hold a signed URL. Elsewhere, as in a description, a URL is text that is there to be read.
const IMAGE_FIELDS: [&str; 2] = ["image", "disks"];
const LONGEST_MESSAGE: usize = 4096;
const WITHHELD: &str = "the platform's words are hidden, since they may quote a secret of this job";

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
    let is_copy = |text: &str| secrets_of(job).any(|secret| secret == text && !is_ordinary(job, secret));
    for value in [&mut change.from, &mut change.to] {
        if (is_secret && !value.is_null()) || value.as_str().is_some_and(is_copy) {
            *value = Sensitive::HIDDEN.into();
        }
    }
}

/// A `state` serves as a spec, so an image as a result shows it means the one that the VM has.
pub(crate) fn restore_images(spec: &mut VmSpec, state: &VmSpec) -> Result<(), Failure> {
    for (slot, image) in spec.images_mut().filter(|(_, image)| image.contains(Sensitive::HIDDEN)) {
        let held = match slot {
            Some(slot) => state.disks.get(slot).and_then(|disk| disk.value()?.image.as_ref()),
            None => state.image.as_ref(),
        };
        let Some(held) = held.filter(|held| *held != image && Sensitive::hidden_in_url(held) == *image)
        else {
            let path = slot.map_or("spec.image".into(), |slot| format!("spec.disks.{slot}.image"));
            return Err(Failure::invalid(path, "a result has hidden part of this URL; give the whole of it"));
        };
        image.clone_from(held);
    }
    Ok(())
}

/// The text with the query and the login of each URL hidden.
pub(crate) fn hidden_in_urls(text: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || matches!(c, '"' | '`' | '<' | '>');
    let hide = |word: &str| {
        let url = word.trim_end_matches(is_separator).trim_end_matches(['\'', ',', '.', ':', ';', '\\']);
        Sensitive::hidden_in_url(url) + &word[url.len()..]
    };
    text.split_inclusive(is_separator).map(hide).collect()
}

pub(crate) fn hide_in_outcome(job: &Job, outcome: &mut Outcome) {
    outcome
        .error
        .iter_mut()
        .chain(&mut outcome.first_error)
        .for_each(|failure| hide_in_failure(job, failure));
    outcome.warnings.iter_mut().for_each(|warning| hide_in_answer(job, warning));
    let reasons = outcome.spared.iter_mut().map(|spared| &mut spared.reason);
    outcome.steps.iter_mut().chain(reasons).for_each(|text| hide_in_message(job, text));
    hide_in_vm(outcome.resource.as_mut(), outcome.state.as_mut());
    let is_image = |change: &&mut Change| IMAGE_FIELDS.iter().any(|field| is_within(&change.path, field));
    for value in
        outcome.changes.iter_mut().filter(is_image).flat_map(|change| [&mut change.from, &mut change.to])
    {
        replace_texts(value, Sensitive::hidden_in_url);
    }
}

pub(crate) fn hide_in_vm(resource: Option<&mut Resource>, state: Option<&mut Value>) {
    for detail in resource.into_iter().flat_map(|resource| resource.details.values_mut()) {
        replace_texts(detail, hidden_in_urls);
    }
    let fields = state.and_then(Value::as_object_mut).into_iter().flatten();
    for (_, value) in fields.filter(|(field, _)| IMAGE_FIELDS.contains(&field.as_str())) {
        replace_texts(value, Sensitive::hidden_in_url);
    }
}

pub(crate) fn hide_in_failure(job: &Job, failure: &mut Failure) {
    if failure.step.is_some() && failure.code != Code::NotApplied {
        hide_in_answer(job, &mut failure.message);
    } else {
        hide_in_message(job, &mut failure.message);
    }
}

/// A platform's answer to a write may quote what it was sent, so here even an ordinary word may be the secret.
fn hide_in_answer(job: &Job, answer: &mut String) {
    if secrets_of(job).any(|secret| stands_out(secret, answer) && is_ordinary(job, secret)) {
        *answer = WITHHELD.into();
    }
    hide_in_message(job, answer);
}

pub(crate) fn hide_in_message(job: &Job, message: &mut String) {
    let secrets = Vec::from_iter(secrets_of(job).filter(|secret| !is_ordinary(job, secret)));
    // Shorter lines are words such as `users:`, and hiding those would garble the message.
    let lines =
        secrets.iter().flat_map(|secret| secret.lines()).map(str::trim).filter(|line| line.len() >= 8);
    // A platform may quote the job's URL without its scheme.
    let spec = job.vm_spec();
    let images = spec.disks.values().filter_map(|disk| disk.value()?.image.as_ref()).chain(&spec.image);
    let queries = images.filter_map(|image| Some(image.split_once("://")?.1.split_once('?')?.1));
    for query in queries.filter(|query| !query.is_empty()) {
        *message = message.replace(&format!("?{query}"), &format!("?{}", Sensitive::HIDDEN));
    }
    for secret in secrets.iter().copied().chain(lines.take(1000)) {
        *message = message.replace(secret, Sensitive::HIDDEN);
    }
    *message = hidden_in_urls(message);
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
}

/// Whether text that was never given the secret could hold it: it is short, a word or a number, or also a name
/// that the job's events show.
fn is_ordinary(job: &Job, secret: &str) -> bool {
    let is_word = secret.chars().all(char::is_alphabetic) || secret.chars().all(char::is_numeric);
    let user = job.vm_spec().cloud_init.field(|cloud_init| &cloud_init.user).over(None);
    let mut names = [job.subject(), &job.target, &job.key]
        .into_iter()
        .chain(user.map(String::as_str))
        .chain(job.params.user.as_deref());
    secret.len() < 8 || (is_word && secret.len() < 20) || names.any(|name| name.contains(secret))
}

/// Whether `text` holds `secret` other than as a few letters inside a longer word.
fn stands_out(secret: &str, text: &str) -> bool {
    text.match_indices(secret).any(|(start, _)| {
        let (before, after) = (&text[..start], &text[start + secret.len()..]);
        secret.len() >= 6
            || !(before.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric))
    })
}

fn replace_texts(value: &mut Value, replace: fn(&str) -> String) {
    match value {
        Value::String(text) => *text = replace(text),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_texts(item, replace)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_texts(field, replace)),
        _ => {}
    }
}

fn secrets_of(job: &Job) -> impl Iterator<Item = &str> {
    let cloud_init = job.vm_spec().cloud_init.value().into_iter();
    let secrets = cloud_init.flat_map(|cloud_init| [&cloud_init.password, &cloud_init.user_data]);
    secrets
        .filter_map(|secret| secret.value())
        .chain(&job.params.password)
        .map(Sensitive::expose)
        .filter(|secret| !secret.is_empty())
}
