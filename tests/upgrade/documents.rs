//! Jobs, events, journals and a configuration of version 1 are read with nothing lost.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use vmjobs_drivers::{CallMetrics, DriverName, dynamix, gce, kubevirt, libvirt, proxmox, rancher};
use vmjobs_engine::{Driver, Record};
use vmjobs_schemas::{Event, Job};
use vmjobs_worker::config::Config;

use super::{lines, samples};

/// A later release may add fields, and nothing else.
#[track_caller]
pub fn assert_holds(today: &Value, sample: &Value) {
    match (today, sample) {
        (Value::Object(today), Value::Object(sample)) => {
            for (name, value) in sample {
                assert_holds(today.get(name).unwrap_or_else(|| panic!("`{name}` was lost")), value);
            }
        }
        (Value::Array(today), Value::Array(sample)) if today.len() == sample.len() => {
            today.iter().zip(sample).for_each(|(today, sample)| assert_holds(today, sample));
        }
        _ => assert_eq!(today, sample),
    }
}

fn assert_reads_as<T: DeserializeOwned + Serialize>(sample: &Value) {
    let read = T::deserialize(sample).unwrap_or_else(|error| panic!("{error}: {sample}"));
    assert_holds(&json!(read), sample);
}

#[test]
fn jobs_keep_their_fingerprints_and_those_without_secrets_their_digests() {
    for sample in lines::<Value>("jobs.jsonl") {
        let job = Job::from_value(sample["job"].clone()).unwrap();
        assert_eq!(job.fingerprint(), sample["digest"], "{sample}");
        assert_eq!(job.digest() == sample["digest"], job.redacted().is_none(), "{sample}");
    }
}

#[test]
fn events_are_read_whole() {
    for mut event in lines::<Value>("events.jsonl") {
        let routing_key = event.as_object_mut().unwrap().remove("routing_key").unwrap();
        assert_reads_as::<Event>(&event);
        assert_eq!(serde_json::from_value::<Event>(event).unwrap().routing_key(), routing_key);
    }
}

#[test]
fn each_drivers_journals_are_read_whole() {
    fn check<D: Driver>() {
        for journal in lines::<Value>(&format!("journals/{}.jsonl", D::SUPPORT.driver)) {
            // The envelope is converted. What a write in flight is found by, and every step, must come through.
            let migrated = json!(Record::from_json(&journal.to_string()).unwrap());
            assert_eq!(migrated["version"], Record::VERSION);
            for field in ["marker", "token", "started", "pin", "intent", "failed_attempts"] {
                assert_eq!(migrated[field], journal[field], "{field} of {journal}");
            }
            for (list, field) in ["done", "todo"]
                .into_iter()
                .flat_map(|list| ["step", "restart", "summary"].map(|it| (list, it)))
            {
                let of = |record: &Value| {
                    Vec::from_iter(record[list].as_array().into_iter().flatten().map(|it| it[field].clone()))
                };
                assert_eq!(of(&migrated), of(&journal), "{list}.{field} of {journal}");
            }
            assert_eq!(migrated["restart"].is_null(), journal["restart"]["state"] == "not_owed", "{journal}");
            assert_reads_as::<Record>(&migrated);
            let planned = ["done", "todo"].into_iter().flat_map(|list| journal[list].as_array().unwrap());
            let steps = planned.flat_map(|planned| [&planned["step"], &planned["restart"]]);
            steps
                .chain([&journal["restart"]["step"]])
                .filter(|step| !step.is_null())
                .for_each(assert_reads_as::<D::Step>);
        }
    }
    for driver in DriverName::ALL {
        match driver {
            DriverName::Proxmox => check::<proxmox::Proxmox>(),
            DriverName::Libvirt => check::<libvirt::Libvirt>(),
            DriverName::Kubevirt => check::<kubevirt::Kubevirt>(),
            DriverName::Rancher => check::<rancher::Rancher>(),
            DriverName::Dynamix => check::<dynamix::Dynamix>(),
            DriverName::Gce => check::<gce::Gce>(),
        }
    }
}

#[tokio::test]
async fn the_configuration_opens_every_target() {
    let text = std::fs::read_to_string(samples(1).join("worker.toml")).unwrap();
    let config = Config::parse(&text, |_| None).unwrap();
    let platforms = config.platforms(&CallMetrics::default()).unwrap();
    assert_eq!((platforms.len(), config.clients.len(), config.webhooks.len()), (8, 2, 1));
}
