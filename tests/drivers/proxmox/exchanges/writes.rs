//! The answers to writes, and what became of their tasks. Each function gives `None` for a call that the driver never makes.

use serde_json::{Value, json};
use vmjobs_engine::{Fault, Platform, Progress, Sent};
use vmjobs_schemas::Code;
use vmjobs_tests::conformance::job;

use super::{super::script::call, Stage};

/// What each recorded error has to lead to, by some of its words. One that is not here fails the test.
const ERRORS: &[(&str, &str, Code)] = &[
    ("can't lock file", "busy", Code::Busy),
    ("VM is locked (backup)", "busy", Code::Busy),
    ("Permission check failed", "permanent", Code::PermissionDenied),
    ("hotplug problem", "permanent", Code::TaskFailed),
    ("Parameter verification failed", "permanent", Code::InvalidSpec),
    ("SSH public key validation error", "permanent", Code::InvalidSpec),
    ("storage 'nope' does not exist", "permanent", Code::NotFound),
    ("balloon value too large", "permanent", Code::PlatformError),
    ("invalid bootorder", "permanent", Code::PlatformError),
    ("protection mode enabled", "permanent", Code::InvalidState),
    ("powerdown failed", "permanent", Code::Timeout),
    ("snapshot feature is not available", "permanent", Code::TaskFailed),
    ("bridge 'vmbr9' does not exist", "permanent", Code::TaskFailed),
    ("nope.iso' does not exist", "permanent", Code::TaskFailed),
    ("still in use by linked", "permanent", Code::TaskFailed),
    ("vcpus allowed", "permanent", Code::TaskFailed),
    ("Cannot allocate memory", "permanent", Code::TaskFailed),
    ("not in qcow2 format", "permanent", Code::TaskFailed),
    ("interrupted by signal", "permanent", Code::TaskFailed),
    ("only root can unlock it", "permanent", Code::TaskFailed),
    ("detected modified configuration", "stale", Code::Busy),
    ("already exists on node", "stale", Code::AlreadyExists),
    ("you can't move", "permanent", Code::PlatformError),
    ("disk 'scsi9' does not exist", "permanent", Code::PlatformError),
    ("no rule at position", "permanent", Code::PlatformError),
    ("is not empty", "permanent", Code::PlatformError),
    (".vma' does not exist", "permanent", Code::PlatformError),
    ("wrong content type", "permanent", Code::TaskFailed),
    ("job errors", "permanent", Code::TaskFailed),
    ("cannot remove protected volume", "permanent", Code::TaskFailed),
];

fn assert_is_sorted(line: usize, fault: &Fault) {
    let (class, failure) = match fault {
        Fault::Busy(failure, _) => ("busy", failure),
        Fault::Permanent(failure) => ("permanent", failure),
        Fault::Stale(failure) => ("stale", failure),
        other => panic!("line {line}: {other:?}"),
    };
    let expected = ERRORS.iter().find(|(words, ..)| failure.message.contains(words));
    assert_eq!(
        expected.map(|(_, class, code)| (*class, *code)),
        Some((class, failure.code)),
        "line {line}: {fault:?}"
    );
}

fn step(write: Value) -> Value {
    json!({"id": 100, "node": "pve1", "uid": null, "write": write})
}

fn configure(request: &Value) -> Value {
    let mut set = request["params"].clone();
    set.as_object_mut().unwrap().retain(|key, _| !matches!(key.as_str(), "digest" | "delete" | "revert"));
    json!({"kind": "configure", "edit": {"set": set}, "digest": "", "in_task": request["method"] == "POST"})
}

/// The step that makes this call below a node.
fn write_of(request: &Value, path: &[&str]) -> Option<Value> {
    match path {
        ["vzdump"] => Some(json!({"kind": "backup", "storage": "local"})),
        ["storage", _, "content", volume @ ..] => {
            Some(json!({"kind": "delete_backup", "volume": volume.join("/")}))
        }
        ["qemu", rest @ ..] => write_to_vm(request, rest),
        _ => None,
    }
}

fn write_to_vm(request: &Value, path: &[&str]) -> Option<Value> {
    let kind = |kind: &str| json!({"kind": kind});
    Some(match path {
        [] if request["params"]["archive"].is_string() => {
            json!({"kind": "restore", "archive": "", "own": {}, "is_new": false, "slots": [], "kept": {}, "rules": []})
        }
        [_, "firewall", ..] => json!({"kind": "firewall", "write": {"kind": "add_set", "nic": "net0"}}),
        [_, "move_disk"] if request["params"]["target-vmid"].is_null() => {
            json!({"kind": "move_disk", "slot": "scsi0", "storage": "ceph", "digest": "", "old_volume": ""})
        }
        [] => json!({"kind": "create", "edit": {}, "pool": null}),
        [_] => kind("destroy"),
        [_, "config"] => configure(request),
        [_, "clone"] => json!({"kind": "clone", "source": 9000, "name": "a1", "full": true}),
        [_, "resize"] => json!({"kind": "grow", "slot": "scsi0", "size": "1GiB"}),
        [_, "snapshot"] => json!({"kind": "snapshot", "name": "new", "with_memory": false}),
        [_, "snapshot", name] => json!({"kind": "delete_snapshot", "name": name}),
        [_, "snapshot", name, "rollback"] => json!({"kind": "rollback", "name": name}),
        [_, "status", verb @ ("shutdown" | "reboot")] => json!({"kind": verb, "timeout": 60, "force": false}),
        [_, "status", "suspend"] => kind("pause"),
        [_, "status", verb] => kind(verb),
        _ => return None,
    })
}

/// The step that started a task.
fn origin(stage: &Stage, upid: &str) -> Option<Value> {
    let request = stage.recording.iter().find(|exchange| exchange["body"]["data"] == upid)?;
    let path: Vec<_> = request["path"].as_str()?.split('/').skip(3).collect();
    write_of(request, &path).map(step)
}

pub async fn write(stage: &Stage, driver: &dyn Platform, line: usize, path: &[&str]) -> Option<&'static str> {
    let (exchange, job) = (stage.line(line), job(json!({"vm": 100, "action": "read"})));
    let step = step(write_of(exchange, path)?);
    stage.play(&[("/ticket", 4), ("", line)]);
    match driver.send(&step, &call(&job)).await {
        Ok(sent) => {
            let task = exchange["body"]["data"].as_str().map(|upid| Sent::Task(upid.into()));
            assert_eq!((&exchange["status"], sent), (&json!(200), task.unwrap_or(Sent::DONE)), "line {line}");
        }
        Err(fault) => assert_is_sorted(line, &fault),
    }
    Some("writes")
}

pub async fn task(stage: &Stage, driver: &dyn Platform, line: usize, upid: &str) -> Option<&'static str> {
    let (step, job) = (origin(stage, upid)?, job(json!({"vm": 100, "action": "read"})));
    let mut call = call(&job);
    // The uuid of the usual VM, so that it is the one that a create has made.
    call.marker = stage.line(11)["params"]["smbios1"].as_str()?.trim_start_matches("uuid=").parse().unwrap();
    let poll = async |more: &[(&'static str, usize)]| {
        stage.play(&[&[("/status", line)], more].concat());
        driver.poll(&step, upid, &call).await.unwrap_or_else(|fault| panic!("line {line}: {fault:?}"))
    };
    let status = &stage.line(line)["body"]["data"];
    match (status["type"].as_str()?, status["exitstatus"].as_str()) {
        (_, None) => assert_eq!(poll(&[]).await, Progress::Running, "line {line}"),
        // These only file a request. The lines are the VM before the HA manager has acted, and after.
        (kind @ ("hastart" | "hastop"), _) => {
            let (before, after) = if kind == "hastart" { (410, 411) } else { (417, 418) };
            assert_eq!(poll(&[("/status/current", before)]).await, Progress::Running, "line {line}");
            assert_eq!(poll(&[("/status/current", after)]).await, Progress::DONE, "line {line}");
        }
        (_, Some("OK")) => assert_eq!(poll(&[]).await, Progress::DONE, "line {line}"),
        (_, Some(exit)) => {
            let left: &[_] = if exit == "unexpected status" {
                &[("/pending", 313), ("/status/current", 314)]
            } else {
                &[("/content", 503)]
            };
            let Progress::Failed(fault) = poll(left).await else {
                panic!("line {line} is taken for a success")
            };
            assert_is_sorted(line, &fault);
        }
    }
    Some("tasks")
}

/// The driver quotes a log where a start has failed, so each is read as that of one.
pub async fn log(stage: &Stage, driver: &dyn Platform, line: usize, upid: &str) -> Option<&'static str> {
    origin(stage, upid)?;
    stage.play(&[("/status", 279), ("/log", line)]);
    let job = job(json!({"vm": 100, "action": "read"}));
    let Ok(Progress::Failed(fault)) = driver.poll(&step(json!({"kind": "start"})), upid, &call(&job)).await
    else {
        panic!("line {line}: the start did not fail");
    };
    let (message, first) = (&fault.failure().message, stage.line(line)["body"]["data"][0]["t"].as_str()?);
    assert_eq!(message.contains(first), !first.starts_with("TASK "), "line {line}: {message}");
    Some("logs")
}
