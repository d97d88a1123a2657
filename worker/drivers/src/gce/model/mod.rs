//! Google's resources as types, which is all that the view and the planning see.
//!
//! Reading never fails: a field that is missing, or of an unexpected type, counts as unset. Each type keeps the
//! fields that it does not know. Where Google takes a part of an instance only whole, the request is not made from
//! these types but from a fresh reply, so that nothing is dropped that this release does not understand.

mod catalog;
mod disk;
mod instance;
mod machine_image;
mod nic;
mod record;
mod reply;
mod scalars;
mod snapshot;
mod tags;

pub use self::{
    catalog::{Image, MachineType, Project},
    disk::{AttachedDisk, Disk, EncryptionKey, InitializeParams},
    instance::{
        Accelerator, Instance, Metadata, ReservationAffinity, RunLimit, Scheduling, ServiceAccount,
        ShieldedConfig,
    },
    machine_image::{ImagedDisk, MachineImage},
    nic::{AccessConfig, Address, AliasIpRange, Nic},
    record::{
        INSTANCE_LABEL, JOB_LABEL, NAME_LABEL, REPLACES_LABEL, Resource, difference, overlay, parse, patch,
    },
    reply::{Errors, Operation, Page},
    scalars::{Link, Long},
    snapshot::{SavedDisk, Snapshot, SnapshotSet},
    tags::{EffectiveTags, Tags},
};
