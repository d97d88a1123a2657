//! What a node has for a VM. A figure that is not known limits nothing.

use vmjobs_schemas::{Code, Failure, Size};

/// The most that one VM can start with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    pub processors: Option<u64>,
    pub memory: Option<Size>,
}

impl Capacity {
    pub fn check_processors(&self, path: &str, wanted: u64) -> Result<(), Failure> {
        let Some(most) = self.processors.filter(|most| wanted > *most) else { return Ok(()) };
        let why = format_args!("sockets × cores would be {wanted}, and the node has {most} processors");
        Err(Failure::new(Code::NoCapacity, format_args!("{path}: {why}")))
    }

    pub fn check_memory(&self, path: &str, wanted: Size) -> Result<(), Failure> {
        let Some(most) = self.memory.filter(|most| wanted > *most) else { return Ok(()) };
        let most = Size::from_mib(most.bytes() >> 20);
        Err(Failure::new(
            Code::NoCapacity,
            format_args!("{path}: the VM would have {wanted} of memory, and the node has {most}"),
        ))
    }
}

/// A storage that takes disks.
#[derive(Clone, Debug)]
pub struct DiskStorage {
    pub formats: Vec<String>,
    pub space: Space,
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: Option<u64>,
    /// Whether a volume takes its whole size at once. Other storages are overcommitted on purpose.
    is_thick: bool,
}

impl Space {
    /// `plugin` is the storage's type.
    pub fn new(plugin: &str, free: Option<u64>) -> Self {
        Self { free, is_thick: plugin == "lvm" }
    }

    /// False only where volumes of this size are certain not to fit.
    pub fn holds(&self, bytes: u64) -> bool {
        self.free.is_none_or(|free| free > 0 && (!self.is_thick || bytes <= free))
    }

    pub fn take(&mut self, bytes: u64) {
        if self.is_thick {
            self.free = self.free.map(|free| free.saturating_sub(bytes));
        }
    }
}
