//! The jobs, specs and events of vmjobs, with their validation. Nothing here does I/O.
//!
//! ```
//! use vmjobs_schemas::{Job, Patch};
//!
//! let job = Job::from_json(br#"{"key": "order-1", "target": "lab", "vm": 104, "action": "update",
//!                               "spec": {"cpu": {"cores": 4, "model": null}}}"#)?;
//! let cpu = &job.vm_spec().cpu;
//! assert_eq!(cpu.field(|cpu| &cpu.cores), Patch::Value(&4));
//! assert_eq!(cpu.field(|cpu| &cpu.model), Patch::Null);
//! assert_eq!(cpu.field(|cpu| &cpu.sockets), Patch::Absent);
//! # Ok::<(), vmjobs_schemas::Problem>(())
//! ```
//!
//! Later releases add fields to these structs, also to those that are not `#[non_exhaustive]`. Match them
//! with `..`. Build them with `new` or `..Default::default()`, or read them with [`from_value`].

pub mod api;
mod event;
mod failure;
mod file;
mod included;
mod job;
mod json_schema;
pub mod limits;
mod metrics;
mod names;
mod patch;
mod problem;
mod read;
mod remains;
mod report;
mod schema_transforms;
mod selector;
mod shorten;
pub mod spec;
mod spelling;
mod thing;
mod units;

pub use self::{
    event::{BatchState, BatchStatus, Event, EventData, RedisLoss, TargetHealth},
    failure::{Code, Failure, Party},
    file::{
        FileError, Placeholders, decode_lines, decode_text, read_assignments, read_file, read_file_with,
        to_yaml,
    },
    included::{BackupInfo, SnapshotInfo, Usage},
    job::{
        Action, Batch, Checks, DataDisks, Disruption, EarlierSnapshot, Expect, Guard, HttpCheck, Include,
        Interruption, Job, Limit, OnFailure, Params, Priority, SpecUse, Verify, WaitFor,
    },
    json_schema::{event_schema, job_schema},
    metrics::{Bucket, Latency, TargetMetrics, WorkerMetrics},
    names::{BatchId, Key, Name, Namespace, Owner, TargetName},
    patch::Patch,
    problem::{Problem, nearest},
    read::{from_value, read_json},
    remains::Remains,
    report::{Change, Health, Outcome, Power, Report, Resource, Status, Step},
    schema_transforms::forbid_null,
    selector::Selector,
    spec::{Sensitive, Spec, VmSpec, paths::FieldPath},
    thing::{Spared, Thing, ThingKind},
    units::{Period, Rate, Size},
};
