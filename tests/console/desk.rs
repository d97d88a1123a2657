//! An operator's desk: a worker in front of a simulated Proxmox VE, and the real command pointed at it.

use std::{process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};
use vmjobs_sim::proxmox::{self, KILLED, Options, Proxmox};
use vmjobs_tests::{
    needs::repository,
    site::{Site, Worker, program},
    wait::{PATIENCE, within},
};

pub const OPERATOR_TOKEN: &str = "operator-token-for-tests";
pub const PORTAL_TOKEN: &str = "portal-token-for-tests";

pub struct Desk {
    // Dropped before the site's folder, which holds the log that a failed test prints.
    pub worker: Worker,
    pub sim: Proxmox,
    pub site: Site,
    /// How long a command may take.
    pub patience: Duration,
}

impl Desk {
    /// The target `lab` runs `web-1` (101) and so on. The command is the client `oncall`.
    pub async fn new(vms: u32) -> Self {
        Self::with(vms, "").await
    }

    /// `config` is TOML that the target's driver and the clients are added to.
    pub async fn with(vms: u32, config: &str) -> Self {
        let sim = proxmox::start(Options { vms, ..Options::default() }).await.unwrap();
        let mut site = Site::new(config);
        site.set("lease", "30s")
            .set("targets.lab.driver", "proxmox")
            .set("targets.lab.url", sim.url())
            .set("targets.lab.token", proxmox::TOKEN)
            .set("targets.lab.start_delay", "0s")
            .set("clients.oncall.token", OPERATOR_TOKEN)
            .set("clients.oncall.targets", vec!["*"])
            .set("clients.oncall.actions", vec!["*"])
            .set("clients.oncall.operator", true)
            .set("clients.portal.token", PORTAL_TOKEN)
            .set("clients.portal.targets", vec!["lab"])
            .set("clients.portal.actions", vec!["reboot"]);
        Self { worker: site.worker().await, sim, site, patience: PATIENCE * (1 + vms / 100) }
    }

    /// Stops the worker, and starts another with the site's configuration as it is now.
    pub async fn replace_worker(self) -> Self {
        self.worker.terminate().await;
        Self { worker: self.site.worker().await, ..self }
    }

    /// The command, in the recipes' folder. Its arguments have spaces between.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = program("vmjobs");
        command
            .args(arguments.split(' '))
            .current_dir(repository().join("docs/examples/fleet"))
            .envs([("VMJOBS_URL", &*self.worker.url), ("VMJOBS_TOKEN", OPERATOR_TOKEN), ("NO_PROXY", "*")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub async fn run(&self, arguments: &str) -> Ran {
        self.feed(arguments, "").await
    }

    /// Runs the command with `input` as its standard input.
    pub async fn feed(&self, arguments: &str, input: impl ToString) -> Ran {
        let mut child = self.command(arguments).spawn().unwrap();
        // A command that refuses its arguments reads nothing.
        let _ = child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).await;
        let output = tokio::time::timeout(self.patience, child.wait_with_output()).await;
        let output = output.unwrap_or_else(|_| panic!("`vmjobs {arguments}` did not end")).unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Submits a job, and gives the `data` of its result.
    pub async fn result_of(&self, job: Value) -> Value {
        let Ran { out, err, .. } = self.feed("submit - --wait --json", job).await;
        serde_json::from_str::<Value>(&out).unwrap_or_else(|_| panic!("{out}{err}"))["data"].take()
    }

    pub async fn job(&self, key: &str) -> Value {
        self.run(&format!("show {key} --json")).await.exits(0).json().remove(0)
    }

    pub async fn batch(&self, id: &str) -> Value {
        self.run(&format!("batch status {id} --json")).await.exits(0).json().remove(0)
    }

    /// Makes every write to the VM with this id fail, until [`Self::fix`].
    pub fn spoil(&self, id: u32) {
        self.sim.set_privileges(account().0, &format!("/vms/{id}"), &["VM.Audit"]);
    }

    pub fn fix(&self) {
        self.sim.add_account(account().0, account().1);
    }

    /// Submits a reset whose task is killed, so that nobody can say whether it took effect.
    pub async fn leave_in_doubt(&self, key: &str, vm: &str) {
        let task = self.sim.controls.tasks.hold_next();
        self.feed("submit -", act(key, vm, "reset")).await.exits(0);
        within("the task to start", task.started()).await;
        task.fail(KILLED);
        self.run(&format!("show {key} --wait")).await.exits(1).says("in_doubt");
    }

    /// The kinds of effect on a VM, in order.
    pub fn effects(&self, vm: &str) -> Vec<String> {
        self.sim.controls.effects.kinds(vm)
    }
}

fn account() -> (&'static str, &'static str) {
    proxmox::TOKEN.split_once('=').unwrap()
}

pub fn act(key: &str, vm: &str, action: &str) -> Value {
    json!({"key": key, "target": "lab", "vm": vm, "action": action})
}

pub fn update(key: &str, vm: &str, spec: Value) -> Value {
    with(act(key, vm, "update"), json!({"spec": spec}))
}

pub fn with(mut job: Value, more: Value) -> Value {
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

#[derive(Debug)]
#[must_use = "check how it exited"]
pub struct Ran {
    status: i32,
    out: String,
    err: String,
}

/// What a command printed, once its exit status has been checked.
pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Printed {
        let Self { status: found, out, err } = self;
        assert_eq!(found, status, "{out}{err}");
        Printed { out, err }
    }
}

impl Printed {
    /// Checks standard output, in which any run of white space counts as one space.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let words = self.out.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains(text), "`{text}` is not in:\n{}", self.out);
        self
    }

    /// Checks standard error.
    #[track_caller]
    pub fn notes(self, text: &str) -> Self {
        assert!(self.err.contains(text), "`{text}` is not in:\n{}", self.err);
        self
    }

    pub fn json(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The first word of each row of a table.
    pub fn first_column(&self) -> Vec<&str> {
        self.out.lines().skip(1).filter_map(|row| row.split(' ').next()).collect()
    }
}
