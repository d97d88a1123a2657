//! What a job may say, and what it is told when it says something else.

use proptest::prelude::*;
use serde_json::{Value, json};
use vmjobs_schemas::{Batch, Job, Patch, Period, Remains, Size};

fn read(more: Value) -> Result<Job, String> {
    let mut job = json!({"key": "k", "target": "lab", "vm": "web-1", "action": "update", "spec": {}});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Job::from_json(job.to_string().as_bytes()).map_err(|problem| problem.to_string())
}

#[test]
fn absent_null_and_value_stay_apart_on_the_wire() {
    let spec = json!({"cpu": {"cores": 4, "model": null}, "labels": {"team": "web", "old": null}});
    let job = read(json!({"spec": spec})).unwrap();
    let cpu = job.vm_spec().cpu.value().unwrap();
    assert_eq!((cpu.cores, &cpu.model, cpu.sockets), (Patch::Value(4), &Patch::Null, Patch::Absent));
    assert_eq!(serde_json::from_str::<Value>(&job.to_json()).unwrap()["spec"], spec);
}

#[test]
fn secrets_count_in_the_fingerprint_and_in_no_digest() {
    for spec in [
        json!({"cloud_init": {"password": "SECRET"}}),
        json!({"cloud_init": {"user_data": "#!/bin/sh\necho SECRET"}}),
        json!({"gce": {"metadata": {"startup-script": "SECRET"}}}),
        json!({"gce": {"partner_metadata": {"a.example.com": {"token": "SECRET"}}}}),
        json!({"image": "https://example.com/a.qcow2?signature=SECRET"}),
        json!({"disks": {"data": {"image": "https://me:SECRET@example.com/a.qcow2"}}}),
    ] {
        let [one, other] = ["hunter2", "hunter3"].map(|secret| {
            let spec: Value = serde_json::from_str(&spec.to_string().replace("SECRET", secret)).unwrap();
            read(json!({"spec": spec})).unwrap()
        });
        assert_eq!(one.digest(), other.digest(), "{spec}");
        assert_ne!(one.fingerprint(), other.fingerprint(), "{spec}");
        let redacted = one.redacted().unwrap().to_json();
        assert!(!redacted.contains("hunter") && Job::from_json(redacted.as_bytes()).is_ok(), "{redacted}");
        let remains = |job: &Job| Remains::of(job.to_json().as_bytes()).digest();
        assert_eq!(remains(&one), remains(&other));
    }
    let no_secret = json!({"cloud_init": {"password": null}, "image": "https://example.com/a@sha256:1"});
    assert_eq!(read(json!({"spec": no_secret})).unwrap().redacted(), None);
}

#[test]
fn the_digest_ignores_spelling_and_nothing_else() {
    let digest = |more| read(more).unwrap().digest();
    let plain = digest(json!({"vm": "104", "spec": {"memory": "8GiB"}}));
    // Pinned: a later release must recognise the keys that this one stored.
    assert_eq!(plain, "v1:7c1d564e86abe18cf18da339dae440ad");
    let respelled =
        json!({"vm": 104, "spec": {"memory": "8192 Mi"}, "version": 1, "params": null, "priority": "normal"});
    assert_eq!(digest(respelled), plain);
    assert_ne!(digest(json!({"vm": "104", "spec": {"memory": "8GiB", "description": null}})), plain);
}

#[test]
fn a_batch_that_is_built_equals_one_that_is_read() {
    let built = Batch::new("rollout".parse().unwrap());
    assert_eq!(read(json!({"batch": {"id": "rollout"}})).unwrap().batch, Some(built));
}

#[test]
fn a_decimal_reads_back_exactly() {
    let metadata = json!({"ratio": 9.0406115030616e-217});
    assert_eq!(Value::from(read(json!({"metadata": metadata})).unwrap().metadata), metadata);
}

#[test]
fn a_refusal_names_the_field_and_the_cause() {
    let act = |action: &str, params: Value| json!({"action": action, "spec": null, "params": params});
    let deep = (0..40).fold(json!(1), |inner, _| json!({"a": inner}));
    for (job, expected) in [
        (json!({"dryrun": true}), "dryrun: unknown field; did you mean `dry_run`?"),
        (json!({"action": "restart"}), "action: unknown value `restart`; did you mean"),
        (json!({"spec": {"cpu": {"cores": "four"}}}), "spec.cpu.cores: expected a whole number"),
        (json!({"spec": {"cpu": {"cores": 0}}}), "spec.cpu.cores: must be between 1 and 4096"),
        (json!({"spec": {"cpu": [4]}}), "spec.cpu: expected a map, found a list"),
        (json!({"spec": {"memory": 8}}), "spec.memory: `8` has no unit"),
        (json!({"spec": {"memory": "8GB"}}), "spec.memory: `8GB` could be decimal or binary; write 8GiB"),
        (json!({"spec": {"labels": null}}), "spec.labels: expected a map, found null"),
        (json!({"spec": {"labels": {"v": 1.10}}}), "spec.labels.v: expected text, found a decimal number"),
        (
            json!({"spec": {"disks": {"scsi0": {"size": null}}}}),
            "spec.disks.scsi0.size: has no default to go back to",
        ),
        (
            json!({"spec": {"nics": {"net0": {"mac": "52:54,bridge=x"}}}}),
            "spec.nics.net0.mac: expected a MAC",
        ),
        (
            json!({"spec": {"cloud_init": {"ssh_keys": ["a b\nc d"]}}}),
            "spec.cloud_init.ssh_keys.0: expected one public key",
        ),
        (
            json!({"spec": {"proxmox": {"cpu": {"limt": 1}}}}),
            "spec.proxmox.cpu.limt: unknown field; did you mean `limit`?",
        ),
        (json!({"spec": null}), "spec: `update` needs a spec"),
        (json!({"action": "start"}), "spec: `start` takes no spec"),
        (json!({"pool": "a/b"}), "pool: a job names a `vm` or a `pool`, not both"),
        (json!({"key": "a\nb"}), "key: must not hold control characters"),
        (json!({"key": ".."}), "key: must not be only dots"),
        (json!({"version": 2}), "version: only version 1 is known"),
        (json!({"after": ["k"]}), "after: a job cannot wait for itself"),
        (json!({"not_before": "2027-01-01T10:00:00"}), "not_before: "),
        (
            json!({"not_before": "2027-01-02T00:00Z", "expires_at": "2027-01-01T00:00Z"}),
            "expires_at: must be later",
        ),
        (json!({"batch": {"id": "b", "canary": 3, "max_parallel": 2}}), "batch.canary: must not be more"),
        (json!({"batch": {"id": "b", "max_failures": 0}}), "batch.max_failures: "),
        (json!({"metadata": {"a": "x".repeat(20_000)}}), "metadata: is larger than 16 KiB"),
        (json!({"metadata": deep}), "maps and lists nest more than 32 deep"),
        (act("clone", json!({})), "params.from: `clone` needs this"),
        (act("start", json!({"force": true})), "params.force: not a parameter of `start`"),
        (act("stop", json!({"timeout": 60})), "params.timeout: `60` is not a length of time"),
        (act("snapshot", json!({"prefix": "", "keep": 1})), "params.prefix: an empty prefix"),
        (act("delete_snapshot", json!({"prefix": "nightly-"})), "params.keep: say how many to keep"),
    ] {
        let refusal = read(job.clone()).expect_err(&job.to_string());
        assert!(refusal.starts_with(expected), "{refusal}");
    }
}

#[test]
fn sizes_and_periods_mean_what_they_say() {
    for (text, bytes) in
        [("8GiB", 8 << 30), ("8 GiB", 8 << 30), ("8Gi", 8 << 30), ("1.5gib", 3 << 29), ("513B", 513)]
    {
        assert_eq!(text.parse(), Ok(Size::from_bytes(bytes)), "{text}");
    }
    assert_eq!(Size::from_mib(1536).to_string(), "1536MiB");
    for (text, seconds) in [("90s", 90), ("1h 30m", 5400), ("7d", 604_800)] {
        assert_eq!(text.parse(), Ok(Period::from_secs(seconds)), "{text}");
    }
    assert!(["-1s", "1 month", "99999999h"].iter().all(|text| text.parse::<Period>().is_err()));
}

fn any_json() -> impl Strategy<Value = Value> {
    let names = prop_oneof![
        prop::sample::select(vec![
            "cpu", "cores", "memory", "disks", "size", "labels", "proxmox", "gce", "timeout"
        ])
        .prop_map(String::from),
        ".{0,4}",
    ];
    let text = prop_oneof![".{0,12}", "[0-9.]{1,22} ?[KMGé]?i?[Bsd]?"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((names.clone(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(500) })]

    #[test]
    fn whatever_is_accepted_reads_back_the_same(field in prop::sample::select(vec!["spec", "params", "metadata", "vm"]), value in any_json()) {
        if let Ok(job) = read(json!({field: value})) {
            prop_assert_eq!(Job::from_json(job.to_json().as_bytes()).map(|again| again.digest()), Ok(job.digest()));
        }
    }

    #[test]
    fn no_bytes_panic_a_parser(text in "[\\[\\]{}:,&*!|>'\"#\\- \n\r\ta-z0-9é\u{feff}]{0,40}", tail in any::<[u8; 2]>()) {
        for bytes in [text.as_bytes(), &[text.as_bytes(), &tail].concat()] {
            prop_assert!(Job::from_json(bytes).is_err() && vmjobs_schemas::read_file(bytes).is_err());
            let _ = (Remains::of(bytes), text.parse::<Size>(), text.parse::<Period>());
        }
    }
}

#[test]
fn a_job_may_do_harm_if_it_may_interrupt_or_destroy() {
    for (fields, is_risky) in [
        (json!({"action": "reboot"}), true),
        (json!({"action": "reboot", "dry_run": true}), false),
        (json!({"action": "delete"}), true),
        (json!({"action": "delete_snapshot", "params": {"snapshot": "old"}}), true),
        (json!({"action": "snapshot", "params": {"prefix": "nightly-", "keep": 7}}), false),
        (json!({"action": "migrate"}), false),
        (json!({"action": "update", "spec": {"memory": "4GiB"}}), false),
        (json!({"action": "update", "spec": {"memory": "4GiB"}, "disruption": "restart"}), true),
        (json!({"action": "update", "spec": {"power": "stopped"}}), true),
        (json!({"action": "update", "vm": null, "pool": "prod/workers", "spec": {}}), true),
    ] {
        let mut job = fields.clone();
        job["spec"] = fields["spec"].clone();
        assert_eq!(read(job).unwrap().may_do_harm(), is_risky, "{fields}");
    }
}
