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
    /// A volume group on each node. A volume takes its whole size at once, and has no snapshots or linked clones.
    Lvm,
    /// A directory on each node, which also holds backups, ISOs and images to import. Raw files take no snapshots.
    Directory,
    /// A Proxmox Backup Server, which all nodes reach.
    BackupServer,
}

impl StorageKind {
    pub(in crate::proxmox) fn is_shared(self) -> bool {
        matches!(self, Self::Rbd | Self::BackupServer)
    }
}

/// How a storage is set up, where that is not as usual for its kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct StorageSetup {
    /// The bytes that it holds on each node. With none, it never fills. A thin one is overcommitted until it is full.
    pub capacity: Option<u64>,
    /// What it takes, such as `images,iso`.
    pub content: Option<&'static str>,
    /// Whether a directory's disks are qcow2, and not raw, unless a call says.
    pub prefers_qcow2: bool,
    /// The only node that has it.
    pub node: Option<&'static str>,
}

#[derive(Clone)]
pub struct Volume {
    pub id: String,
    pub size: u64,
}

impl Volume {
    pub fn format(&self) -> &str {
        let extension = self.id.rsplit_once('.').map(|(_, extension)| extension);
        let plain = if self.content() == "iso" { "iso" } else { "raw" };
        extension.filter(|extension| ["qcow2", "vmdk"].contains(extension)).unwrap_or(plain)
    }

    pub fn content(&self) -> &str {
        content_of(&self.id)
    }
}

/// What a volume is filed as, which is the name of its folder unless it is a VM's.
pub fn content_of(volume: &str) -> &str {
    volume.split([':', '/']).nth(1).filter(|_| owner(volume).is_none()).unwrap_or("images")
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
    Disk {
        format: Option<&'a str>,
    },
    /// A disk in this format if the storage offers it.
    Copy {
        format: &'a str,
    },
    LinkedTo {
        base: &'a str,
    },
    CloudInit,
}

#[derive(Default)]
pub struct Storages {
    pub kinds: BTreeMap<String, StorageKind>,
    pub setups: BTreeMap<String, StorageSetup>,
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

    pub fn setup(&self, name: &str) -> StorageSetup {
        self.setups.get(storage_of(name)).copied().unwrap_or_default()
    }

    pub fn is_on(&self, node: &str, name: &str) -> bool {
        self.setup(name).node.is_none_or(|only| only == node)
    }

    /// Fails as the storage does if it cannot give a volume so many more bytes.
    pub fn make_room(&mut self, node: &str, name: &str, bytes: u64) -> Result {
        if !self.is_on(node, name) {
            die!("storage '{}' is not available on node '{node}'", storage_of(name));
        }
        let Some(capacity) = self.setup(name).capacity else { return Ok(()) };
        let free = capacity.saturating_sub(self.pool(node, name)?.used);
        match self.kind(name)? {
            StorageKind::Lvm if bytes > free => {
                die!("lvcreate error: Volume group has insufficient free space ({} extents)", free >> 22)
            }
            _ if free == 0 => die!("unable to create image: No space left on device"),
            _ => Ok(()),
        }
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
        if !matches!(purpose, Purpose::LinkedTo { .. }) {
            self.make_room(node, storage, size)?;
        }
        let usual = if self.setup(storage).prefers_qcow2 { "qcow2" } else { "raw" };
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
            Purpose::Disk { .. } | Purpose::Copy { .. } | Purpose::LinkedTo { .. } => {
                let number = (0..).find(|number| !taken(&format!("-disk-{number}"))).unwrap_or(0_u32);
                let format = match purpose {
                    Purpose::Disk { format } => format.unwrap_or(usual),
                    Purpose::Copy { format } => format,
                    _ => "qcow2",
                };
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
        self.kind(id).is_ok_and(|kind| match kind {
            StorageKind::Directory => id.ends_with(".qcow2"),
            kind => kind != StorageKind::Lvm,
        })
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
