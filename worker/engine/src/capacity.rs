//! Whether a VM fits on a node. Nothing here does I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vmjobs_schemas::{Patch, Size};

use crate::{Node, Reservation, View};

/// How many times over a target's nodes may be allocated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overcommit {
    /// Of a node's memory.
    pub memory: f64,
    /// Of its processors.
    pub cpu: f64,
    /// Of each storage.
    pub storage: f64,
}

impl Overcommit {
    /// What may be allocated of a `total`.
    pub fn limit(total: u64, ratio: f64) -> u64 {
        (total as f64 * ratio) as u64
    }
}

impl Default for Overcommit {
    fn default() -> Self {
        Self { memory: 1.0, cpu: 1.0, storage: 1.0 }
    }
}

/// What the workers have noted of a target's nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bookings {
    /// The nodes that take no more VMs, each with the operator who said so.
    pub cordoned: BTreeMap<String, String>,
    /// Those of other jobs.
    pub reservations: Vec<Booking>,
}

/// Another job's reservation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Booking {
    /// Later ones have higher numbers.
    pub number: u64,
    /// Whether its job has ended, so that the platform shows whatever came of it.
    pub is_over: bool,
    /// What it is for.
    pub reservation: Reservation,
}

impl Reservation {
    /// What the VM in `view` has. `None` if it is on no node.
    pub(crate) fn of(view: &View) -> Option<Self> {
        let state = view.state.vm();
        let counts = state.cpu.value().into_iter().flat_map(|cpu| [cpu.sockets, cpu.cores, cpu.threads]);
        let mut disks = BTreeMap::<String, u64>::new();
        for (storage, size) in
            state.disks.values().filter_map(Patch::value).filter_map(|it| it.storage.clone().zip(it.size))
        {
            let sum = disks.entry(storage).or_default();
            *sum = sum.saturating_add(size.bytes());
        }
        let ceiling = state.libvirt.as_ref().and_then(|block| block.max_memory.over(None));
        Some(Self {
            vm: view.resource.id.clone(),
            node: view.resource.node.clone()?,
            memory: ceiling.or(state.memory.over(None)).map_or(0, Size::bytes),
            cpus: counts.filter_map(|count| count.over(None)).map(u64::from).fold(1, u64::saturating_mul),
            disks,
        })
    }

    /// A storage counts all of a VM's volumes, and a state only those that are `attached`.
    pub(crate) fn add_detached(&mut self, node: &Node, attached: &BTreeMap<String, u64>) {
        for (name, bytes) in &mut self.disks {
            let all = node.storages.get(name).and_then(|storage| storage.allocated.get(&self.vm));
            let detached = all.copied().unwrap_or(0).saturating_sub(attached.get(name).copied().unwrap_or(0));
            *bytes = bytes.saturating_add(detached);
        }
    }

    pub(crate) fn exceeds(&self, had: &Self) -> bool {
        let grows = |(storage, bytes): (&String, &u64)| Some(bytes) > had.disks.get(storage);
        self.memory > had.memory || self.cpus > had.cpus || self.disks.iter().any(grows)
    }
}

impl Node {
    /// Counts a reservation as if the platform showed it.
    pub fn book(&mut self, reservation: &Reservation) {
        let is_here = reservation.node == self.name;
        if is_here {
            let guest = self.guests.entry(reservation.vm.clone()).or_default();
            (guest.memory, guest.cpus) =
                (guest.memory.max(reservation.memory), guest.cpus.max(reservation.cpus));
        }
        for (name, bytes) in &reservation.disks {
            if let Some(storage) = self.storages.get_mut(name).filter(|storage| is_here || storage.shared) {
                let held = storage.allocated.entry(reservation.vm.clone()).or_default();
                *held = (*held).max(*bytes);
            }
        }
    }

    /// The bytes of memory that its guests have been given.
    pub fn allocated_memory(&self) -> u64 {
        self.guests.values().map(|guest| guest.memory).fold(0, u64::saturating_add)
    }

    /// The processors that they have been given.
    pub fn allocated_cpus(&self) -> u64 {
        self.guests.values().map(|guest| guest.cpus).fold(0, u64::saturating_add)
    }

    /// What it lacks for the VM, wherever that is meant to go. What a VM has here already is never refused.
    pub fn lack(&self, wanted: &Reservation, overcommit: Overcommit) -> Option<String> {
        let held = self.guests.get(&wanted.vm).cloned().unwrap_or_default();
        let in_mib: fn(u64) -> String = |bytes| Size::from_mib(bytes >> 20).to_string();
        let in_cpus: fn(u64) -> String = |count| count.to_string();
        let own = [
            (
                "memory".to_owned(),
                self.memory,
                overcommit.memory,
                self.allocated_memory(),
                wanted.memory.saturating_sub(held.memory),
                in_mib,
            ),
            (
                "processors".to_owned(),
                self.cpus,
                overcommit.cpu,
                self.allocated_cpus(),
                wanted.cpus.saturating_sub(held.cpus),
                in_cpus,
            ),
        ];
        let storages = wanted.disks.iter().filter_map(|(name, bytes)| {
            let storage = self.storages.get(name)?;
            let more = bytes.saturating_sub(storage.allocated.get(&wanted.vm).copied().unwrap_or(0));
            Some((
                format!("storage {name}"),
                storage.size,
                overcommit.storage,
                storage.allocated_bytes(),
                more,
                in_mib,
            ))
        });
        own.into_iter().chain(storages).filter(|(.., more, _)| *more > 0).find_map(
            |(what, total, ratio, allocated, more, show)| {
                let Some(total) = total else {
                    return Some(format!("does not tell the credential of its {what}"));
                };
                let left = Overcommit::limit(total, ratio).saturating_sub(allocated);
                (more > left).then(|| format!("lacks {what}: {} needed, {} left", show(more), show(left)))
            },
        )
    }
}

impl crate::Storage {
    /// The full size of all its volumes.
    pub fn allocated_bytes(&self) -> u64 {
        self.allocated.values().copied().fold(0, u64::saturating_add)
    }
}
