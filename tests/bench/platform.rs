//! Just enough of Proxmox VE for an update and a reset, at little cost. The simulator is more faithful, but
//! its own work would blur the difference between the contenders.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::{
    Form, Router,
    extract::{Path, State},
    routing::{get, post, put},
    serve::ListenerExt,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::{net::TcpSocket, sync::Notify, task::JoinHandle};

const FIRST_ID: u32 = 100;

pub struct Platform {
    address: SocketAddr,
    cluster: Arc<Cluster>,
    server: JoinHandle<std::io::Result<()>>,
}

struct Cluster {
    vms: Vec<Mutex<Vm>>,
    /// How long a reset takes, by the VM's number from 0.
    task_time: Box<dyn Fn(u32) -> Duration + Send + Sync>,
    writes: AtomicU32,
    read: Notify,
    tasks: Mutex<Vec<Task>>,
}

#[derive(Default, Deserialize)]
struct Vm {
    description: String,
    #[serde(skip)]
    version: u32,
}

#[derive(Clone, Copy)]
pub struct Task {
    began: Instant,
    pub length: Duration,
    pub polls: u32,
    /// How long after its end it was first asked about.
    pub noticed_after: Option<Duration>,
}

impl Platform {
    pub fn start(
        vms: u32,
        task_time: impl Fn(u32) -> Duration + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let cluster = Arc::new(Cluster {
            vms: (0..vms).map(|_| Mutex::default()).collect(),
            task_time: Box::new(task_time),
            writes: AtomicU32::new(0),
            read: Notify::new(),
            tasks: Mutex::default(),
        });
        let fixed = |data: serde_json::Value| {
            let body = json!({"data": data}).to_string();
            get(async move || body)
        };
        let guest = |number| {
            let id = FIRST_ID + number;
            json!({"type": "qemu", "vmid": id, "node": "pve1", "name": Self::vm(number), "status": "running"})
        };
        let routes = Router::new()
            .route("/api2/json/cluster/resources", fixed((0..vms).map(guest).collect()))
            .route("/api2/json/access/permissions", fixed(json!({"/": {"VM.Audit": 1}})))
            .route("/api2/json/nodes/localhost/certificates/info", fixed(json!([])))
            .route("/api2/json/nodes", fixed(json!([{"node": "pve1", "status": "online"}])))
            .route("/api2/json/nodes/pve1/qemu", fixed((0..vms).map(guest).collect()))
            .route("/api2/json/nodes/pve1/qemu/{id}/pending", get(settings))
            .route("/api2/json/nodes/pve1/qemu/{id}/config", put(configure))
            .route("/api2/json/nodes/pve1/qemu/{id}/status/reset", post(reset))
            .route(
                "/api2/json/nodes/pve1/qemu/{id}/status/current",
                fixed(json!({"status": "running", "qmpstatus": "running", "ha": {"managed": 0}})),
            )
            .route("/api2/json/nodes/pve1/tasks", fixed(json!([])))
            .route("/api2/json/nodes/pve1/tasks/{upid}/status", get(task_status))
            .with_state(cluster.clone());

        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(4096)?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("a TCP socket"));
        let server = tokio::spawn(axum::serve(listener, routes.into_make_service()).into_future());
        Ok(Self { address, cluster, server })
    }

    /// The name of a VM, by its number from 0. It ends in the VM's id, which spares the others a lookup.
    pub fn vm(number: u32) -> String {
        format!("vm-{}", FIRST_ID + number)
    }

    pub fn vms(&self) -> u32 {
        self.cluster.vms.len() as u32
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn vms_url(&self) -> String {
        format!("{}/api2/json/nodes/pve1/qemu", self.url())
    }

    /// Waits until a VM has been read.
    pub async fn first_read(&self) {
        self.cluster.read.notified().await;
    }

    pub fn writes(&self) -> u32 {
        self.cluster.writes.load(Relaxed)
    }

    pub fn tasks(&self) -> Vec<Task> {
        self.cluster.tasks.lock().clone()
    }
}

impl Drop for Platform {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn settings(State(cluster): State<Arc<Cluster>>, Path(id): Path<u32>) -> String {
    cluster.read.notify_one();
    let Vm { description, version } = &*cluster.vms[(id - FIRST_ID) as usize].lock();
    format!(
        r#"{{"data":[{{"key":"name","value":"vm-{id}"}},{{"key":"description","value":"{description}"}},
{{"key":"boot","value":"order=scsi0"}},{{"key":"cores","value":2}},{{"key":"cpu","value":"x86-64-v2-AES"}},
{{"key":"memory","value":"2048"}},{{"key":"net0","value":"virtio=BC:24:11:00:00:01,bridge=vmbr0"}},
{{"key":"ostype","value":"l26"}},{{"key":"scsi0","value":"ceph:vm-{id}-disk-0,size=10G"}},
{{"key":"smbios1","value":"uuid=00000000-0000-4000-8000-{id:012}"}},{{"key":"digest","value":"{version:040}"}}]}}"#
    )
}

async fn configure(
    State(cluster): State<Arc<Cluster>>,
    Path(id): Path<u32>,
    Form(wanted): Form<Vm>,
) -> &'static str {
    let mut vm = cluster.vms[(id - FIRST_ID) as usize].lock();
    *vm = Vm { version: vm.version + 1, ..wanted };
    cluster.writes.fetch_add(1, Relaxed);
    r#"{"data":null}"#
}

async fn reset(State(cluster): State<Arc<Cluster>>, Path(id): Path<u32>) -> String {
    let mut tasks = cluster.tasks.lock();
    let (number, length) = (tasks.len(), (cluster.task_time)(id - FIRST_ID));
    tasks.push(Task { began: Instant::now(), length, polls: 0, noticed_after: None });
    cluster.writes.fetch_add(1, Relaxed);
    format!(r#"{{"data":"UPID:pve1:{number}:0:0:qmreset:{id}:bench@pve!bench:"}}"#)
}

async fn task_status(State(cluster): State<Arc<Cluster>>, Path(upid): Path<String>) -> &'static str {
    let number = upid.split(':').nth(2).and_then(|number| number.parse::<usize>().ok());
    let task = &mut cluster.tasks.lock()[number.expect("an id that `reset` made")];
    task.polls += 1;
    task.noticed_after = task.noticed_after.or(task.began.elapsed().checked_sub(task.length));
    match task.noticed_after {
        Some(_) => r#"{"data":{"status":"stopped","exitstatus":"OK"}}"#,
        None => r#"{"data":{"status":"running"}}"#,
    }
}
