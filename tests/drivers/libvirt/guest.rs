//! A test's own VM name and storage pool on a daemon. Guests are defined by virsh, as another tool would.

use std::path::PathBuf;

use serde_json::{Value, json};
use vmjobs_drivers::libvirt::Libvirt;
use vmjobs_schemas::{Failure, Outcome, Power};
use vmjobs_tests::{
    conformance::{Finished, apply, job},
    wait::until_true,
};

use super::daemon::{Daemon, driver};

pub const IMAGE: &str = "default/idle.qcow2";

pub struct Guest<'a> {
    pub daemon: &'a Daemon,
    pub name: String,
}

impl Guest<'static> {
    /// A name and an empty pool on the shared daemon.
    pub async fn absent(name: &str) -> Option<Self> {
        Some(Self::on(Daemon::shared()?, name).await)
    }

    pub async fn stopped(name: &str) -> Option<Self> {
        let guest = Self::absent(name).await?;
        guest.virsh(&guest.definition("", "")).await;
        Some(guest)
    }

    pub async fn running(name: &str) -> Option<Self> {
        let guest = Self::stopped(name).await?;
        guest.start().await;
        Some(guest)
    }
}

impl<'a> Guest<'a> {
    pub async fn on(daemon: &'a Daemon, name: &str) -> Self {
        let guest = Self { daemon, name: name.into() };
        daemon
            .virsh(&format!("pool-create-as {name} dir --build --target {}", guest.folder().display()))
            .await;
        guest
    }

    pub fn folder(&self) -> PathBuf {
        self.daemon.dir.join(format!("pool-{}", self.name))
    }

    pub fn console(&self) -> PathBuf {
        self.daemon.dir.join(format!("{}.console", self.name))
    }

    /// The commands that define an idle guest: 1 of 2 processors, and 32 of 64 MiB.
    pub fn definition(&self, elements: &str, devices: &str) -> String {
        let (name, folder, console) = (&self.name, self.folder(), self.console());
        let (folder, console) = (folder.display(), console.display());
        let domain = self.daemon.file(&format!(
            "<domain type='qemu'><name>{name}</name>{elements}
               <memory unit='MiB'>64</memory><currentMemory unit='MiB'>32</currentMemory>
               <vcpu current='1'>2</vcpu><os><type>hvm</type></os><features><acpi/></features>
               <devices>
                 <disk type='file'><driver type='qcow2'/><source file='{folder}/boot'/><target dev='vda'/></disk>
                 <serial type='file'><source path='{console}' append='on'/></serial>
                 <controller type='usb' model='none'/>{devices}
               </devices></domain>"
        ));
        let volume = self.daemon.file(
            "<volume><name>boot</name><capacity>1048576</capacity>
             <target><format type='qcow2'/><compat>1.1</compat></target></volume>",
        );
        format!("vol-create-from {name} {volume} --inputpool default --vol idle.qcow2; define {domain}")
    }

    /// Runs commands in which `VM` stands for the guest, and for its pool.
    pub async fn virsh(&self, commands: &str) -> String {
        self.daemon.virsh(&commands.replace("VM", &self.name)).await
    }

    pub async fn start(&self) {
        let boots = self.boots();
        self.virsh("start VM").await;
        self.await_boot(boots + 1).await;
    }

    /// By the guest's own account: it prints a dot each time.
    pub fn boots(&self) -> usize {
        std::fs::read(self.console()).map_or(0, |printed| printed.len())
    }

    /// Until then, it would not notice its power button.
    pub async fn await_boot(&self, number: usize) {
        until_true("the guest to boot", async || self.boots() >= number).await;
    }

    pub async fn power(&self) -> Option<Power> {
        match self.daemon.try_virsh(&format!("domstate {}", self.name)).await.ok()?.trim() {
            "running" => Some(Power::Running),
            "paused" => Some(Power::Paused),
            "shut off" => Some(Power::Stopped),
            _ => Some(Power::Unknown),
        }
    }

    pub fn volumes(&self) -> Vec<String> {
        let files = std::fs::read_dir(self.folder()).expect("the pool has a folder");
        let mut names: Vec<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn driver(&self) -> Libvirt {
        driver(json!({"url": self.daemon.url, "pool": self.name}))
    }

    pub async fn run(&self, mut fields: Value) -> Finished {
        fields.as_object_mut().expect("a job is a map").entry("vm").or_insert(self.name.as_str().into());
        apply(&self.driver(), &job(fields)).await
    }

    pub async fn update(&self, spec: Value) -> Outcome {
        self.run(json!({"action": "update", "spec": spec})).await.success()
    }

    /// The error of an update that must fail before any write.
    pub async fn refusal(&self, spec: Value) -> Failure {
        let finished = self.run(json!({"action": "update", "spec": spec})).await;
        assert!(!finished.outcome.changed, "{spec} changed the VM: {:?}", finished.outcome);
        finished.failure()
    }

    pub async fn state(&self) -> Value {
        self.run(json!({"action": "read"})).await.success().state.expect("a VM has a state")
    }
}

/// Even an idle emulated guest takes processor time from the other tests, and each `delete` surveys every domain.
impl Drop for Guest<'_> {
    fn drop(&mut self) {
        let commands = format!("destroy {0}; undefine {0} --snapshots-metadata --keep-nvram", self.name);
        let _ = std::process::Command::new("virsh").args(["--connect", &self.daemon.url, &commands]).output();
    }
}

/// The events that name `vm`, without its name.
pub fn about(vm: &str, events: &[String]) -> Vec<String> {
    let named = format!(" for domain '{vm}'");
    let own = events.iter().filter(|event| event.contains(&named));
    own.map(|event| event.replace(&named, "").replace("event ", "").replace('\'', "")).collect()
}
