//! Storages and their volumes.

use std::collections::BTreeMap;

use crate::proxmox::error::{ApiError, Result, die};

/// A type of storage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StorageKind {
    /// Ceph: shared by all nodes. A linked clone depends on its template.
    Rbd,
    /// A thin pool on each node.
    LvmThin,
    /// A directory on each node, which also holds ISOs and images to import. Raw files take no snapshots.
    Directory,
}

impl StorageKind {
    pub(in crate::proxmox) fn is_shared(self) -> bool {
        self == Self::Rbd
    }
}

#[derive(Clone)]
pub struct Volume {
    pub id: String,
    pub size: u64,
}

impl Volume {
    pub fn format(&self) -> &str {
        let extension = self.id.rsplit_once('.').map(|(_, extension)| extension);
        extension.filter(|extension| ["qcow2", "vmdk", "iso"].contains(extension)).unwrap_or("raw")
    }

    pub fn content(&self) -> &str {
        let folder = self.id.split([':', '/']).nth(1);
        folder.filter(|_| owner(&self.id).is_none()).unwrap_or("images")
    }
}

/// The id of the VM that a volume belongs to, which is part of its name.
pub fn owner(volume: &str) -> Option<u32> {
    let name = file_name(volume);
    name.strip_prefix("vm-").or_else(|| name.strip_prefix("base-"))?.split('-').next()?.parse().ok()
}

fn file_name(volume: &str) -> &str {
    volume.rsplit([':', '/']).next().unwrap_or(volume)
}

/// One storage as one node sees it. Keyed by owner first, so that a VM's volumes are found without a scan.
#[derive(Default)]
pub struct Pool {
    volumes: BTreeMap<(u32, String), Volume>,
    pub used: u64,
}

impl Pool {
    pub fn all(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.values()
    }

    pub fn owned_by(&self, id: u32) -> impl Iterator<Item = &Volume> {
        self.volumes
            .range((id, String::new())..)
            .take_while(move |((owner, _), _)| *owner == id)
            .map(|(_, volume)| volume)
    }

    fn key(volume: &str) -> (u32, String) {
        (owner(volume).unwrap_or(0), volume.to_owned())
    }

    fn insert(&mut self, id: &str, size: u64) {
        self.remove(id);
        self.used = self.used.wrapping_add(size);
        self.volumes.insert(Self::key(id), Volume { id: id.to_owned(), size });
    }

    fn remove(&mut self, id: &str) {
        let freed = self.volumes.remove(&Self::key(id)).map_or(0, |volume| volume.size);
        self.used = self.used.wrapping_sub(freed);
    }
}

/// What to call a new volume.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Disk { format: Option<&'a str> },
    LinkedTo { base: &'a str },
    CloudInit,
}

#[derive(Default)]
pub struct Storages {
    pub kinds: BTreeMap<String, StorageKind>,
    /// By storage and node. The node of a shared storage is blank.
    pools: BTreeMap<(String, String), Pool>,
}

impl Storages {
    pub fn add(&mut self, name: &str, kind: StorageKind) {
        self.kinds.insert(name.to_owned(), kind);
    }

    /// The kind of a storage, given its name or the id of a volume on it.
    pub fn kind(&self, name: &str) -> Result<StorageKind> {
        let name = storage_of(name);
        self.kinds
            .get(name)
            .copied()
            .ok_or_else(|| ApiError::failure(format_args!("storage '{name}' does not exist")))
    }

    pub fn is_shared(&self, name: &str) -> bool {
        self.kind(name).is_ok_and(StorageKind::is_shared)
    }

    pub fn pool(&mut self, node: &str, name: &str) -> Result<&mut Pool> {
        let node = if self.kind(name)?.is_shared() { "" } else { node };
        Ok(self.pools.entry((storage_of(name).to_owned(), node.to_owned())).or_default())
    }

    pub fn volume(&mut self, node: &str, id: &str) -> Result<Volume> {
        match self.pool(node, id)?.volumes.get(&Pool::key(id)) {
            Some(volume) => Ok(volume.clone()),
            None => die!("volume '{id}' does not exist"),
        }
    }

    /// Makes a seeded volume exist.
    pub fn adopt(&mut self, node: &str, id: &str, size: u64) {
        self.put(node, id, size).unwrap_or_else(|error| panic!("cannot seed {id}: {}", error.exit_status()));
    }

    pub fn put(&mut self, node: &str, id: &str, size: u64) -> Result {
        self.pool(node, id).map(|pool| pool.insert(id, size))
    }

    pub fn free(&mut self, node: &str, id: &str) -> Result {
        self.pool(node, id).map(|pool| pool.remove(id))
    }

    /// Makes a volume under the first free name, and returns its id.
    pub fn allocate(
        &mut self,
        node: &str,
        storage: &str,
        owner: u32,
        purpose: Purpose,
        size: u64,
    ) -> Result<String> {
        let (kind, storage) = (self.kind(storage)?, storage_of(storage));
        let pool = self.pool(node, storage)?;
        let taken = |suffix: &str| {
            pool.owned_by(owner)
                .any(|volume| volume.id.split('.').next().is_some_and(|stem| stem.ends_with(suffix)))
        };
        let (name, format) = match purpose {
            Purpose::CloudInit if taken("-cloudinit") => {
                die!("disk image 'vm-{owner}-cloudinit' already exists")
            }
            Purpose::CloudInit => (format!("vm-{owner}-cloudinit"), "qcow2"),
            Purpose::Disk { format: Some(format) } if format != "raw" && kind != StorageKind::Directory => {
                die!("unsupported format '{format}'")
            }
            Purpose::Disk { .. } | Purpose::LinkedTo { .. } => {
                let number = (0..).find(|number| !taken(&format!("-disk-{number}"))).unwrap_or(0_u32);
                let format =
                    if let Purpose::Disk { format } = purpose { format.unwrap_or("raw") } else { "qcow2" };
                (format!("vm-{owner}-disk-{number}"), format)
            }
        };
        let name = if kind == StorageKind::Directory { format!("{owner}/{name}.{format}") } else { name };
        let id = match purpose {
            Purpose::LinkedTo { base } if kind != StorageKind::LvmThin => format!("{base}/{name}"),
            _ => format!("{storage}:{name}"),
        };
        pool.insert(&id, size);
        Ok(id)
    }

    pub fn can_snapshot(&self, id: &str) -> bool {
        self.kind(id).is_ok_and(|kind| kind != StorageKind::Directory || id.ends_with(".qcow2"))
    }

    pub fn has_linked_clones(&self, base: &str) -> bool {
        let prefix = format!("{base}/");
        file_name(base).starts_with("base-")
            && self.pools.values().flat_map(Pool::all).any(|volume| volume.id.starts_with(&prefix))
    }

    /// A VM's volumes on every node.
    pub fn owned_by(&self, id: u32) -> impl Iterator<Item = &Volume> {
        self.pools.values().flat_map(move |pool| pool.owned_by(id))
    }

    /// Every volume, with its node.
    pub fn volumes(&self) -> impl Iterator<Item = (&str, &Volume)> {
        self.pools.iter().flat_map(|((_, node), pool)| pool.all().map(move |volume| (node.as_str(), volume)))
    }

    pub fn free_everything(&mut self) {
        self.pools.clear();
    }

    pub fn free_all_of(&mut self, id: u32) {
        for pool in self.pools.values_mut() {
            let owned: Vec<_> = pool.owned_by(id).map(|volume| volume.id.clone()).collect();
            owned.iter().for_each(|volume| pool.remove(volume));
        }
    }
}

pub fn storage_of(volume: &str) -> &str {
    volume.split_once(':').map_or(volume, |(storage, _)| storage)
}
