//! A site whose target `lab` is a simulated Proxmox VE, with `web-1` (101) to `web-8` running.

use lapin::{options::QueueDeclareOptions, types::FieldTable};
use serde_json::{Value, json};
use vmjobs_sim::proxmox::{self, Options, Proxmox};
use vmjobs_tests::site::{Plain, Site, Worker, program};

pub struct Lab {
    pub sim: Proxmox,
    pub site: Site,
}

impl Lab {
    pub async fn new() -> Self {
        let sim = simulator().await;
        let mut site = Site::new("");
        add_target(&mut site, "lab", &sim);
        Self { sim, site }
    }

    /// One worker, and a plain client.
    pub async fn start(&self) -> (Worker, Plain) {
        tokio::join!(self.site.worker(), self.site.plain())
    }

    /// The kinds of effect on a VM, in order.
    pub fn effects(&self, vm: &str) -> Vec<String> {
        self.sim.controls.effects.kinds(vm)
    }
}

/// The exit status, and standard output followed by standard error.
pub async fn worker_command(lab: &Lab, arguments: &[&str]) -> (i32, String) {
    let mut command = program("vmjobs-worker");
    command.current_dir(lab.site.folder()).args(arguments).arg("--config").arg(lab.site.config_file());
    let output = command.output().await.unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

pub async fn simulator() -> Proxmox {
    proxmox::start(Options { vms: 8, ..Options::default() }).await.unwrap()
}

pub fn add_target(site: &mut Site, name: &str, sim: &Proxmox) {
    for (setting, value) in
        [("driver", "proxmox"), ("url", &sim.url()), ("token", proxmox::TOKEN), ("start_delay", "0s")]
    {
        site.set(&format!("targets.{name}.{setting}"), value);
    }
}

/// An action with no arguments. `reset` is the one to test with: it leaves the VM as it was, so only
/// the effect log shows a repeat.
pub fn act(key: &str, vm: &str, action: &str) -> Value {
    json!({"key": key, "vm": vm, "action": action})
}

pub fn snapshot(key: &str, vm: &str, name: &str) -> Value {
    with(act(key, vm, "snapshot"), json!({"params": {"snapshot": name}}))
}

pub fn with(mut job: Value, more: Value) -> Value {
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

#[track_caller]
pub fn assert_succeeded(result: &Value) {
    assert_eq!(result["status"], "succeeded", "{result:#}");
}

#[track_caller]
pub fn assert_ended(result: &Value, status: &str, code: &str) {
    assert_eq!((&result["status"], &result["error"]["code"]), (&json!(status), &json!(code)), "{result:#}");
}

/// A durable queue of a producer's own.
pub async fn declare(plain: &Plain, queue: &str, arguments: FieldTable) {
    plain
        .channel()
        .await
        .queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments)
        .await
        .unwrap();
}
