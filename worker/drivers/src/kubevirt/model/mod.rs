//! KubeVirt's objects, with the fields that the driver knows. Each keeps all its other fields as they were read.

mod json_patch;
mod machine;
mod meta;
mod operations;
mod record;
mod storage;
mod template;

pub(super) use self::record::record;
pub use self::{
    json_patch::JsonPatch, machine::*, meta::*, operations::*, record::Rest, storage::*, template::*,
};
