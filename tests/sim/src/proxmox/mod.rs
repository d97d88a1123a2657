//! Proxmox VE: a cluster with tasks, locks, digests and pending values, behind the real API's paths
//! and error texts.
//!
//! ```no_run
//! use vmjobs_sim::proxmox::{self, Options, Power};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let sim = proxmox::start(Options::default()).await?;
//! sim.add_vm(200, "pve2", "name: db-1\ncores: 2\nscsi0: ceph:vm-200-disk-0,size=8G\n");
//! sim.set_power(200, Power::Running);
//! // ... a client talks to `sim.url()` with `proxmox::TOKEN` ...
//! assert_eq!(sim.vm(200).unwrap().pending["cores"], "4");
//! assert_eq!(sim.controls.effects.kinds("db-1"), ["config"]);
//! # Ok(()) }
//! ```
//!
//! The cluster starts with the nodes `pve1` to `pve3`; the storages `ceph` (shared), `local-lvm` and
//! `local`; the template `tpl-debian` ([`TEMPLATE_ID`]); the image [`CLOUD_IMAGE`]; the pool `team`; the container
//! `dns-1`; and the running VMs `web-1` (101, on `pve1`), `web-2` (102, on `pve2`) and so on.
//!
//! Tasks are held by their Proxmox type, such as `qmclone`. A clone can also be held at `qmclone:named`
//! (named but locked) and at `qmclone:unlocked` (done but for the move to its target node). The node's
//! cleanup after a stop is held at `cleanup` (before it takes the VM's lock) and at `cleanup:locked` (if it has found the
//! VM running again), and the HA manager at `ha:acted` (before it shows the result of a request).
//!
//! The kinds of effect are `create`, `clone`
//! (on the new VM), `config`, `resize`, `cloudinit`, `guest_file`, `template`, `start`, `stop`, `shutdown`, `reboot`,
//! `reset`, `pause`, `resume`, `suspend`, `snapshot`, `delete_snapshot`, `rollback`, `migrate` and
//! `destroy`. The start with which a node completes a reboot is no effect of its own.

mod api;
mod error;
mod handle;
mod lab;
mod model;
mod options;
mod params;
mod saved;
mod task;
mod wire;

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use tokio_util::task::AbortOnDropHandle;

pub use self::{
    handle::{Proxmox, VmView},
    lab::{CLOUD_IMAGE, PASSWORD, ROOT_TOKEN, TEMPLATE_ID, TOKEN, USER},
    model::{
        backup::Backup,
        firewall::Firewall,
        guest_files::HOST_KEY,
        storage::{StorageKind, StorageSetup},
        vm::{Guest, Power},
    },
    options::{Options, Release},
    task::KILLED,
};
use self::{model::cluster::Cluster, wire::schema::SchemaCheck};
use crate::{Controls, Server, lock};

/// What every request and task shares.
struct Sim {
    options: Options,
    controls: Controls,
    schema: Option<SchemaCheck>,
    /// Stands for the cluster's certificate authority.
    authority: u64,
    cluster: Mutex<Cluster>,
}

impl Sim {
    fn cluster(&self) -> MutexGuard<'_, Cluster> {
        lock(&self.cluster)
    }
}

/// Starts a cluster, which serves until the returned handle is dropped.
pub async fn start(options: Options) -> anyhow::Result<Proxmox> {
    let controls = Controls::new(&options.common, wire::ProxmoxDialect(options.release));
    let sim = Arc::new(Sim {
        controls: controls.clone(),
        schema: options.api_schema.as_deref().map(SchemaCheck::load).transpose()?,
        // One that is started again on a fixed port is the same cluster.
        authority: match options.common.listen.port() {
            0 => fastrand::u64(..),
            port => port.into(),
        },
        cluster: Mutex::new(lab::build(&options)),
        options,
    });
    let router = Router::new().fallback(wire::serve).with_state(sim.clone());
    let server = Server::start(&sim.options.common, controls.clone(), router).await?;
    let statistics = AbortOnDropHandle::new(tokio::spawn(send_statistics(sim.clone())));
    Ok(Proxmox { controls, server, sim, _statistics: statistics })
}

/// The nodes' periodic report, from which cluster listings take names, states and memory figures.
async fn send_statistics(sim: Arc<Sim>) {
    while !sim.options.stats_interval.is_zero() {
        tokio::time::sleep(sim.options.stats_interval).await;
        sim.cluster().send_statistics();
    }
}
