//! System daemons, networks, logins and a real Debian guest, in the lab that `run` sets up and `lab` describes.

mod daemons;
mod guests;
mod hosting;
mod owner;
mod rollout;

use std::{
    fs,
    path::PathBuf,
    process::Stdio,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::process::Command;
use vmjobs_tests::{
    needs, servers,
    site::{Plain, Site, Worker},
    wait::poll,
};

/// An emulated boot is all processor time, and may have a small share of that.
const PATIENCE: Duration = Duration::from_secs(45 * 60);

struct Lab(PathBuf);

impl Lab {
    fn find() -> Option<Self> {
        needs::optional("lab", std::env::var_os("VMJOBS_LAB").map(|dir| Self(dir.into())))
    }

    fn path(&self, path: &str) -> String {
        self.0.join(path).display().to_string()
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.join(path)).unwrap().trim().into()
    }

    fn ssh_url(&self, host: &str, key: &str) -> String {
        format!("qemu+ssh://jobs@{host}/system?keyfile={}", self.path(&format!("ssh/{key}")))
    }

    fn tls_url(&self, host: &str, client: &str) -> String {
        format!("qemu+tls://{host}/system?pkipath={}", self.path(&format!("pki/{client}")))
    }

    /// As the host's administrator. The last command must succeed.
    async fn virsh(&self, host: &str, commands: &str) -> String {
        let url =
            format!("qemu+unix:///system?socket={}", self.path(&format!("{host}/run/libvirt/libvirt-sock")));
        let mut virsh = Command::new("virsh");
        virsh.args(["--quiet", "--connect", &url, commands]).env("LC_ALL", "C.UTF-8").stdin(Stdio::null());
        let output = virsh.output().await.unwrap();
        assert!(output.status.success(), "{commands}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes a pool, and defines a domain of the same name with this XML. It has a disk, and boots nothing.
    async fn define(&self, host: &str, name: &str, devices: &str) {
        let file = self.path(&format!("{name}.xml"));
        let disk =
            format!("<source file='/var/lib/libvirt/{name}/disk'/><driver type='qcow2'/><target dev='vda'/>");
        let xml = format!(
            "<domain type='qemu'><name>{name}</name><memory unit='MiB'>32</memory><os><type>hvm</type></os>
               <devices><disk type='file'>{disk}</disk>{devices}</devices></domain>"
        );
        fs::write(&file, xml).unwrap();
        self.make_pool(host, name).await;
        self.virsh(host, &format!("vol-create-as {name} disk 1M --format qcow2; define {file}")).await;
    }

    async fn make_pool(&self, host: &str, name: &str) {
        self.virsh(host, &format!("pool-create-as {name} dir --build --target /var/lib/libvirt/{name}"))
            .await;
    }

    /// The names of the files in a folder of the lab.
    fn files(&self, folder: &str) -> Vec<String> {
        let files = fs::read_dir(self.0.join(folder)).unwrap();
        let mut names: Vec<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// A worker with the usual settings, which reaches kvm1 over SSH and kvm2 over TLS.
    async fn service(&self, pool: &str) -> Service {
        let servers = servers::shared();
        let mut site = Site::with_defaults(&servers.amqp_url, &servers.redis_url, "");
        site.set("targets.lab.driver", "libvirt").set("targets.lab.pool", pool);
        site.set("targets.lab.nodes.kvm1.url", self.ssh_url("kvm1", "jobs"));
        site.set("targets.lab.nodes.kvm2.url", self.tls_url("kvm2", "jobs"));
        site.set("targets.lab.verify_networks", vec!["192.0.2.0/24"]);
        let worker = site.worker().await;
        Service { plain: site.plain().await, jobs: AtomicU32::new(0), _worker: worker, _site: site }
    }
}

struct Service {
    plain: Plain,
    jobs: AtomicU32,
    _worker: Worker,
    _site: Site,
}

impl Service {
    /// Sends a job through the queue, and gives its result, which must be a success.
    async fn run(&self, vm: &str, job: Value) -> Value {
        let result = self.result_of(&self.submit(vm, job.clone()).await).await;
        assert_eq!(result["status"], "succeeded", "{job}: {result:#}");
        result
    }

    /// Gives the job's key.
    async fn submit(&self, vm: &str, mut job: Value) -> String {
        let key = format!("job-{}", self.jobs.fetch_add(1, Ordering::Relaxed));
        (job["key"], job["vm"]) = (json!(key), json!(vm));
        self.plain.submit(job).await;
        key
    }

    async fn result_of(&self, key: &str) -> Value {
        let started = Instant::now();
        let result = patiently(key, async || self.plain.results(key).pop()).await["data"].take();
        println!("{} {}, in {:.0?}: {}", result["action"], result["vm"], started.elapsed(), result["steps"]);
        result
    }
}

async fn patiently<T>(what: &str, condition: impl AsyncFnMut() -> Option<T>) -> T {
    let found = tokio::time::timeout(PATIENCE, poll(condition)).await;
    found.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
