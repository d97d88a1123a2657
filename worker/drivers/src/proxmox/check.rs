//! `vmjobs-worker check`: each address, the credential, each privilege and each node.

use futures::future::join_all;
use vmjobs_engine::{Fault, Finding};

use super::client::Client;

/// A privilege, the paths on which it counts, and what needs it.
type Privilege = (&'static str, &'static str, &'static str);

const PRIVILEGES: &[Privilege] = &[
    ("VM.Audit", "/vms", "every job"),
    ("VM.Allocate", "/vms", "create, clone and delete"),
    ("VM.Clone", "/vms", "clone, and a template as an image"),
    ("VM.Config.CPU", "/vms", "cpu"),
    ("VM.Config.Memory", "/vms", "memory"),
    ("VM.Config.Disk", "/vms", "disks and rebuild"),
    ("VM.Config.CDROM", "/vms", "cdroms, and adding a cloud-init drive"),
    ("VM.Config.Network", "/vms", "nics and firewall"),
    ("VM.Config.Cloudinit", "/vms", "cloud_init"),
    ("VM.Config.HWType", "/vms", "create, proxmox.hotplug, and a clone of a VM with a serial number"),
    (
        "VM.Config.Options",
        "/vms",
        "names, labels, description, autostart, and a rebuild that keeps the old disk",
    ),
    ("VM.PowerMgmt", "/vms", "starting and stopping"),
    ("VM.Snapshot", "/vms", "snapshots and rollback"),
    ("VM.Migrate", "/vms", "migrate"),
    ("VM.Backup", "/vms", "backups"),
    ("Datastore.AllocateSpace", "/storage", "new disks and clones"),
    ("Datastore.Audit", "/storage", "images, disks' real sizes, and choosing a node that has the storage"),
    ("SDN.Use", "/sdn", "plugging a NIC into a bridge"),
    (
        "Sys.Audit",
        "/nodes",
        "choosing a node by free memory, counting its processors, and reading its whole task history",
    ),
];

const AGENT: &[Privilege] = &[
    ("VM.GuestAgent.Audit", "/vms", "wait_for: address"),
    ("VM.GuestAgent.FileRead", "/vms", "removing SSH keys"),
    ("VM.GuestAgent.FileWrite", "/vms", "removing SSH keys"),
    ("VM.GuestAgent.Unrestricted", "/vms", "set_password"),
];
const AGENT_BEFORE_9: &[Privilege] =
    &[("VM.Monitor", "/vms", "wait_for: address, set_password, and removing SSH keys")];

/// `addresses` has a client for each address alone.
pub async fn findings(client: &Client, addresses: &[(String, Client)]) -> Vec<Finding> {
    let reach = async |(address, client): &(String, Client)| match client.version().await {
        Ok(_) => Finding::Good(format!("{address} answers")),
        Err(fault) => Finding::Warning(format!("{address} cannot be used: {fault}")),
    };
    let mut findings = join_all(addresses.iter().map(reach)).await;
    if let Err(fault) = check_cluster(client, &mut findings).await {
        findings.push(fault.into());
    }
    findings
}

async fn check_cluster(client: &Client, findings: &mut Vec<Finding>) -> Result<(), Fault> {
    let version = client.version().await?;
    findings.push(Finding::Good(format!("Proxmox VE {version} accepts {}", client.user().await?)));

    let granted = client.permissions().await?;
    let is_before_9 =
        version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|n: u32| n < 9);
    let agent = if is_before_9 { AGENT_BEFORE_9 } else { AGENT };
    for &(privilege, root, needed_for) in PRIVILEGES.iter().chain(agent) {
        let counts = |path: &str| {
            path == "/"
                || path.starts_with(root)
                || (path.starts_with("/pool/") && matches!(root, "/vms" | "/storage"))
        };
        let path = granted.iter().find(|(path, held)| counts(path) && held.contains_key(privilege));
        let missing = format!("{privilege} is missing on {root}; it is needed for {needed_for}");
        findings.push(match path {
            Some((path, _)) => Finding::Good(format!("{privilege} on {path}")),
            None if privilege == "VM.Audit" => Finding::Problem(missing),
            None => Finding::Warning(missing),
        });
    }
    for node in client.nodes().await? {
        let state = format!("node {} is {}", node.node, node.status);
        findings.push(if node.is_online() { Finding::Good(state) } else { Finding::Warning(state) });
    }
    Ok(())
}
