//! One write at the wire: getting it ready, making it, and finding out what became of it.

use super::model::Write;
mod copies;
mod migrate;
mod probe;
mod send;

use vmjobs_engine::Fault;
use vmjobs_schemas::Code;

pub use self::{
    probe::{poll, prepare, probe},
    send::send,
};
use super::{
    client::{Host, busy},
    model::Step,
};

/// A daemon says in its own language that it gave up waiting for a domain's lock. So a refusal that was not
/// understood is taken for that if a read shows that libvirt is working on the domain.
async fn reconsidered(host: &Host, step: &Step, fault: Fault) -> Fault {
    let is_unknown = matches!(&fault, Fault::Permanent(failure) if failure.code == Code::PlatformError);
    // For these it is our own copy that it works on.
    let ends_a_copy = matches!(step.write, Write::Pivot { .. } | Write::StopMirror { .. });
    if !is_unknown || step.write.needs_no_domain() || ends_a_copy {
        return fault;
    }
    host.domain(step.vm).await.ok().flatten().and_then(|domain| domain.busy).map_or(fault, busy)
}
