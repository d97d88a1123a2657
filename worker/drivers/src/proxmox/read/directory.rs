//! Finding a VM by id or name without listing the cluster for every job.
//!
//! What is remembered is only a hint. A VM counts as found once its own configuration has been read,
//! and as absent only by a listing that began after the question was asked.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use parking_lot::Mutex;
use vmjobs_engine::{Fault, Whereabouts};
use vmjobs_schemas::{Code, Failure};

use super::{deferred, hints::Hints, nodes::Nodes, shared::Shared, vm::read_vm};
use crate::proxmox::{
    client::{Client, Guest},
    fields::general::is_id,
    model::Vm,
};

/// How long a name that was unique is taken to be so.
const NAMES_HOLD_FOR: Duration = Duration::from_secs(60);
/// A node that hangs must not hold up the jobs of the others for long.
pub(super) const NODE_PATIENCE: Duration = Duration::from_secs(20);
/// How often a VM may move on while it is being looked for.
const MOST_MOVES: usize = 4;

#[derive(Default)]
pub struct Directory {
    pub(super) nodes: Nodes,
    hints: Mutex<Hints>,
    /// When the last census began.
    counted: Mutex<Option<Instant>>,
    listing: Shared<Listing>,
    census: Shared<Census>,
}

/// The cluster's VMs and containers by id.
pub type Listing = BTreeMap<u32, Guest>;

/// Every VM, with its name from its own node: the cluster's listing has stale names, or none.
struct Census {
    vms: Listing,
    /// The VMs that no node listed: their node is silent, or they moved meanwhile.
    unconfirmed: BTreeSet<u32>,
    /// The nodes that gave no listing, and why, unless they are known to be offline.
    silent: BTreeMap<String, Option<Fault>>,
}

impl Directory {
    /// The VM with this name or id, which the job gives at `path`. A listing from after `began` may show its absence.
    pub async fn find(
        &self,
        client: &Client,
        path: &str,
        subject: &str,
        began: Instant,
    ) -> Result<Option<Vm>, Fault> {
        if !is_id(subject) {
            return self.by_name(client, subject, began).await;
        }
        let id = parse_id(path, subject)?;
        if let Some(vm) = self.by_id(client, id).await? {
            return Ok(Some(vm));
        }
        if client.is_free(id).await? {
            return Ok(None);
        }
        let mut listing = self.listing(client, began).await?;
        // It may have been made between the two questions.
        if !listing.contains_key(&id) {
            listing = self.listing(client, Instant::now()).await?;
        }
        match listing.get(&id) {
            Some(guest) if guest.r#type == "qemu" => self.by_id(client, id).await,
            Some(_) => Err(Failure::unsupported(path, format_args!("{id} is a container, not a VM")).into()),
            None => Err(hidden(path, id).into()),
        }
    }

    /// Fails if the VM with this id, which was not found, may only be hidden from the credential.
    pub async fn confirm_id_is_gone(&self, client: &Client, id: u32) -> Result<(), Fault> {
        if client.is_free(id).await? || self.listing(client, Instant::now()).await?.contains_key(&id) {
            return Ok(());
        }
        Err(hidden("vm", id).into())
    }

    /// Fails if a name that was not found is a container's, or may be that of a VM which the credential cannot see.
    pub async fn confirm_name_is_gone(
        &self,
        client: &Client,
        name: &str,
        began: Instant,
    ) -> Result<(), Fault> {
        let listing = self.listing(client, began).await?;
        let is_it = |(_, guest): &(&u32, &Guest)| guest.r#type != "qemu" && guest.name.text() == Some(name);
        if let Some((id, _)) = listing.iter().find(is_it) {
            return Err(
                Failure::unsupported("vm", format_args!("{name} is the container {id}, not a VM")).into()
            );
        }
        if client.sees_every_vm().await? {
            return Ok(());
        }
        let message = format!(
            "vm: cannot tell whether {name} exists, since the credential lacks VM.Audit on some or all of /vms; give the id"
        );
        Err(Failure::new(Code::PermissionDenied, message).into())
    }

    pub async fn by_id(&self, client: &Client, id: u32) -> Result<Option<Vm>, Fault> {
        let mut node = self.hints.lock().node(id).map(String::from);
        for _ in 0..MOST_MOVES {
            let mut fault = None;
            if let Some(node) = &node {
                match read_vm(client, node, id).await {
                    Ok(vm) => {
                        self.hints.lock().saw(id, node, Some(vm.name().unwrap_or_default()));
                        return Ok(Some(vm));
                    }
                    Err(Fault::Stale(_)) => {}
                    // HA moves a VM off a dead node, and a VM's permissions are deleted with it.
                    Err(other)
                        if matches!(other.failure().code, Code::Unreachable | Code::PermissionDenied) =>
                    {
                        fault = Some(other);
                    }
                    Err(other) => return Err(other),
                }
            }
            // Proxmox says this of one id, where a listing has them all.
            if deferred(client.is_free(id).await)? == Ok(true) {
                self.hints.lock().forget(id);
                return Ok(None);
            }
            let listing = self.listing(client, Instant::now()).await?;
            Box::pin(self.nodes.learn(client)).await;
            let Some(listed) = listing.get(&id).filter(|guest| guest.r#type == "qemu") else {
                self.hints.lock().forget(id);
                return Ok(None);
            };
            if let Some(fault) = fault.filter(|_| node.as_ref() == Some(&listed.node)) {
                return Err(fault);
            }
            node = Some(listed.node.clone());
        }
        Err(Fault::Transient(Failure::new(
            Code::Busy,
            format_args!("VM {id} is not where the cluster lists it"),
        )))
    }

    pub async fn by_name(&self, client: &Client, name: &str, began: Instant) -> Result<Option<Vm>, Fault> {
        // One that is under way will do to find a name, and a second would wait for a hung node all over again.
        if self.only_holder(name).is_none() {
            self.census(client, Instant::now().checked_sub(NAMES_HOLD_FOR).unwrap_or(began)).await?;
        }
        if let Some(id) = self.only_holder(name)
            && let Some(vm) = self.named(client, id, name).await?
        {
            return Ok(Some(vm));
        }
        self.by_census(client, name, began).await
    }

    /// Like [`by_name`](Self::by_name), but does not trust that a name which was unique still is.
    pub async fn by_census(&self, client: &Client, name: &str, began: Instant) -> Result<Option<Vm>, Fault> {
        let census = self.census(client, began).await?;
        let mut found = None::<Vm>;
        for (id, guest) in &census.vms {
            let moved = census.unconfirmed.contains(id) && !census.silent.contains_key(&guest.node);
            if (moved || guest.name.text() == Some(name))
                && let Some(vm) = self.named(client, *id, name).await?
                && let Some(first) = found.replace(vm)
            {
                let message = format!("both VM {} and VM {id} are named {name}; give the id", first.id);
                return Err(Failure::new(Code::AmbiguousVm, message).into());
            }
        }
        if found.is_none() {
            census.rule_out(name)?;
        }
        Ok(found)
    }

    /// Notes where a VM that a job has just made or moved should be.
    pub fn expect_on(&self, id: u32, node: &str) {
        self.hints.lock().saw(id, node, None);
    }

    /// A listing that began no earlier than `moment`.
    pub async fn listing(&self, client: &Client, moment: Instant) -> Result<Arc<Listing>, Fault> {
        let list = async {
            let listing = by_id(client.cluster_guests().await?);
            let vms = listing.iter().filter(|(_, guest)| guest.r#type == "qemu");
            vms.for_each(|(id, guest)| self.expect_on(*id, &guest.node));
            Ok(listing)
        };
        self.listing.since(moment, Box::pin(list)).await
    }

    /// Every VM, by id.
    pub async fn all(&self, client: &Client) -> Result<Vec<(u32, Guest)>, Fault> {
        Ok(self.census(client, Instant::now()).await?.vms.clone().into_iter().collect())
    }

    /// From the cluster's own listings, which ask no node. A name in those may be stale, which costs only fairness.
    pub async fn whereabouts(&self, client: &Client) -> Result<Whereabouts, Fault> {
        let (listing, nodes) =
            tokio::try_join!(self.listing(client, Instant::now()), self.nodes.list(client))?;
        let (hints, mut vms, mut holders) = (self.hints.lock(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (id, guest) in listing.iter().filter(|(_, guest)| guest.r#type == "qemu") {
            vms.push((id.to_string(), guest.node.clone()));
            if let Some(name) = guest.name.text().or_else(|| hints.name(*id)).filter(|name| !is_id(name)) {
                holders.entry(name).or_default().push(&guest.node);
            }
        }
        let unique = holders.into_iter().filter(|(_, nodes)| nodes.len() == 1);
        vms.extend(unique.map(|(name, nodes)| (name.to_owned(), nodes[0].clone())));
        Ok(Whereabouts { nodes: nodes.len(), vms, silent: None })
    }

    async fn named(&self, client: &Client, id: u32, name: &str) -> Result<Option<Vm>, Fault> {
        Ok(self.by_id(client, id).await?.filter(|vm| vm.name() == Some(name)))
    }

    fn only_holder(&self, name: &str) -> Option<u32> {
        self.counted.lock().filter(|counted| counted.elapsed() < NAMES_HOLD_FOR)?;
        self.hints.lock().only_holder(name)
    }

    async fn census(&self, client: &Client, moment: Instant) -> Result<Arc<Census>, Fault> {
        // Boxed, like the listing: few jobs need it, and every job's future would have room for it.
        self.census.since(moment, Box::pin(self.count(client))).await
    }

    async fn count(&self, client: &Client) -> Result<Census, Fault> {
        let began = Instant::now();
        let (listing, nodes) = tokio::try_join!(self.listing(client, began), self.nodes.list(client))?;
        let mut vms = Listing::clone(&listing);
        vms.retain(|_, guest| guest.r#type == "qemu");
        let hosts: BTreeSet<_> = vms.values().map(|guest| guest.node.clone()).collect();
        let ask = async |host: String| {
            if nodes.iter().any(|node| node.node == host && node.is_offline()) {
                return (host, Err(None));
            }
            let late =
                |_| Fault::Transient(Failure::new(Code::Timeout, format_args!("{host} is not answering")));
            let answer = tokio::time::timeout(NODE_PATIENCE, client.node_vms(&host)).await.map_err(late);
            (host, answer.flatten().map_err(Some))
        };

        let mut census = Census { unconfirmed: vms.keys().copied().collect(), vms, silent: BTreeMap::new() };
        for (host, answer) in join_all(hosts.into_iter().map(ask)).await {
            match answer {
                Ok(rows) => by_id(rows).into_iter().for_each(|(id, row)| census.confirm(id, row)),
                Err(why) => drop(census.silent.insert(host, why)),
            }
        }
        let mut hints = self.hints.lock();
        let earlier = std::mem::take(&mut *hints);
        for (id, guest) in &mut census.vms {
            // Proxmox lists a VM that has no name as `VM 100`.
            let listed =
                guest.name.0.take().map(|name| if name.contains(' ') { String::new() } else { name });
            guest.name.0 = listed.or_else(|| earlier.name(*id).map(String::from));
            hints.saw(*id, &guest.node, guest.name.text());
        }
        *self.counted.lock() = Some(began);
        Ok(census)
    }
}

impl Census {
    fn confirm(&mut self, id: u32, row: Guest) {
        if let Some(guest) = self.vms.get_mut(&id) {
            (guest.name, guest.status, guest.template) = (row.name, row.status, row.template);
            self.unconfirmed.remove(&id);
        }
    }

    /// Fails if a VM that could not be asked might have the name: "absent" would make a second one.
    fn rule_out(&self, name: &str) -> Result<(), Fault> {
        if let Some(fault) = self.silent.values().flatten().next() {
            return Err(fault.clone());
        }
        let unknown =
            |(_, guest): &(&u32, &Guest)| guest.name.0.is_none() && self.silent.contains_key(&guest.node);
        let Some((id, Guest { node, .. })) = self.vms.iter().find(unknown) else { return Ok(()) };
        let message = format!(
            "cannot tell whether {name} exists: node {node} is offline, and the name of its VM {id} is not known"
        );
        Err(Fault::Transient(Failure::new(Code::Unreachable, message)))
    }
}

pub fn parse_id(path: &str, text: &str) -> Result<u32, Failure> {
    let id = text.parse().ok().filter(|id| (100..=999_999_999).contains(id));
    id.ok_or_else(|| Failure::invalid(path, "an id is a number from 100 to 999999999"))
}

fn hidden(path: &str, id: u32) -> Failure {
    Failure::new(
        Code::PermissionDenied,
        format_args!("{path}: {id} exists, and the credential lacks VM.Audit on it"),
    )
}

fn by_id(guests: Vec<Guest>) -> Listing {
    guests.into_iter().filter_map(|guest| Some((guest.vmid.number()?, guest))).collect()
}
