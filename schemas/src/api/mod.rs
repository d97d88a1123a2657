//! The bodies of the HTTP API, apart from jobs and events.

mod batches;
mod clients;
mod dead;
mod jobs;
mod nodes;
mod problems;
mod schedules;
mod targets;
mod vms;
mod workers;

pub use self::{
    batches::{BatchList, BatchView, Lasting, UndoRequest, Undoing},
    clients::Me,
    dead::{DeadList, DeadMessage, Deleted, Replay, Replayed},
    jobs::{JobContext, JobPage, JobView, Moment, Resolution, ResultPage, Standing, Verdict, Waiting},
    nodes::{Allocation, Cordon, DrainPlan, NodeList, NodeView},
    problems::{FieldProblem, ProblemDetails},
    schedules::{Firing, ScheduleList, ScheduleView},
    targets::{Forgotten, TargetList, TargetView, WorkerOut},
    vms::{Comparison, History, HistoryEntry, VmList, VmView},
    workers::{ServedTarget, ServerState, WorkerList, WorkerState, WorkerStatus, WorkerView},
};
