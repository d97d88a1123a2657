//! The simulator against 545 exchanges with a real Proxmox VE 9.2. Each request is sent again, in order, and the reply
//! is compared with the real one. An exchange goes by its line in the recording.

use std::collections::BTreeSet;
mod compare;
mod scene;

use std::collections::{BTreeMap, HashMap};

use regex::Regex;
use serde_json::{Value, json};

use self::scene::Scene;
use super::{Reply, vendor_data};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    /// The simulator came to the same reply by itself.
    Agrees,
    /// The same, but it had been given that VM or one of its values, or told how that task ends.
    AgreesAsArranged,
    /// It answers 501, or the exchange is about a task of such a call.
    NotServed,
}

#[tokio::test]
async fn it_answers_as_a_real_9_2_did_wherever_it_serves_the_call() {
    let Some(path) = vendor_data::spec("exchanges-9.2.jsonl") else { return };
    let recording = std::fs::read_to_string(path).unwrap();
    let recording: Vec<Value> = recording.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut scene = Scene::new(&recording).await;
    let any_task = Regex::new("UPID:[^/]+").unwrap();
    let mut tasks = HashMap::<String, String>::new();
    // The simulator's own for each firewall digest and backup that a reply has named.
    let mut names = HashMap::<String, String>::new();
    let (mut counts, mut differences) = (BTreeMap::<Verdict, usize>::new(), Vec::new());

    for (line, exchange) in (1..).zip(&recording) {
        scene.arrange(line).await;
        let spelled =
            names.iter().fold(exchange.to_string(), |text, (theirs, ours)| text.replace(theirs, ours));
        let exchange: &Value = &serde_json::from_str(&spelled).unwrap();
        let text = |field: &str| exchange[field].as_str().unwrap();
        let task = any_task.find(text("path")).map(|task| tasks.get(task.as_str()));
        let path = any_task.replace(text("path"), task.flatten().map_or("", String::as_str));
        let reply = match task == Some(None) {
            true => None,
            false => Some(scene.send(line, text("method"), &path, params(&scene, exchange)).await),
        };
        let verdict = match reply.filter(|reply| reply.status != 501) {
            None => Verdict::NotServed,
            Some(reply) => {
                let difference = difference(&reply, exchange);
                differences.extend(difference.map(|how| format!("{line}, {} {path}: {how}", text("method"))));
                let started = exchange["body"]["data"].as_str().zip(reply.body["data"].as_str());
                tasks.extend(started.map(|(theirs, ours)| (theirs.to_owned(), ours.to_owned())));
                if path.contains("/firewall/") || exchange["params"]["content"] == "backup" {
                    let [theirs, ours] =
                        [&exchange["body"], &reply.body].map(|body| chosen_names(&body["data"]));
                    names.extend(theirs.into_iter().zip(ours));
                }
                if scene.is_arranged(line) { Verdict::AgreesAsArranged } else { Verdict::Agrees }
            }
        };
        *counts.entry(verdict).or_default() += 1;
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(Vec::from_iter(counts.into_values()), [514, 10, 21], "the manual gives these numbers");
}

fn chosen_names(data: &Value) -> BTreeSet<String> {
    let rows = data.as_array().map_or(std::slice::from_ref(data), Vec::as_slice);
    rows.iter().filter_map(|row| Some(row["digest"].as_str().or(row["volid"].as_str())?.into())).collect()
}

/// A configuration's recorded digest was current unless it is zeros, and a guest that will not shut down need not be waited for.
fn params(scene: &Scene<'_>, exchange: &Value) -> Value {
    let mut params = exchange["params"].clone();
    let id = exchange["path"].as_str().and_then(|path| path.split('/').nth(4)?.parse().ok());
    let is_current = params["digest"].as_str().is_some_and(|digest| !digest.starts_with("0000"));
    let is_of_config = is_current && !exchange["path"].as_str().unwrap().contains("/firewall/");
    if let Some(vm) = id.and_then(|id| scene.lab.vm(id)).filter(|_| is_of_config) {
        params["digest"] = json!(vm.digest);
    }
    if params["timeout"].is_string() {
        params["timeout"] = json!("0");
    }
    params
}

fn difference(reply: &Reply, exchange: &Value) -> Option<String> {
    let recorded = format!("{} {}", exchange["status"], exchange["reason"].as_str().unwrap());
    match &exchange["body"] {
        _ if reply.refusal() != recorded => Some(format!("{reply:?}, and not {recorded}")),
        body if exchange["path"].as_str()?.ends_with("/log") => {
            compare::difference_of_logs(&reply.body, body)
        }
        Value::String(none) if none.is_empty() => compare::difference(&reply.body, &Value::Null),
        body => compare::difference(&reply.body, body),
    }
}
