//! For `vmjobs-worker check`: whether the login may make each call that writes.
//!
//! No call has a dry run. But each needs at least the id of what it acts on, so one that is sent with no parameter
//! can change nothing. It is refused as a bad request if the platform has the call and lets the login make it.

use vmjobs_engine::{Fault, Finding};
use vmjobs_schemas::Code;

use super::client::Client;

/// Every call that a step can make.
const WRITES: [&str; 48] = [
    "compute/affinityLabelRemove",
    "compute/affinityLabelSet",
    "compute/affinityRuleAdd",
    "compute/affinityRuleRemove",
    "compute/antiAffinityRuleAdd",
    "compute/antiAffinityRuleRemove",
    "compute/attachPciDevice",
    "compute/bootOrderSet",
    "compute/cdEject",
    "compute/cdInsert",
    "compute/clone",
    "compute/delete",
    "compute/deleteCustomFields",
    "compute/detachPciDevice",
    "compute/disable",
    "compute/diskAdd",
    "compute/diskAttach",
    "compute/diskDetach",
    "compute/diskResize",
    "compute/enable",
    "compute/moveToRg",
    "compute/netAttach",
    "compute/netDetach",
    "compute/pause",
    "compute/pfwAdd",
    "compute/pfwDel",
    "compute/pinToStack",
    "compute/redeploy",
    "compute/reset",
    "compute/resize",
    "compute/restore",
    "compute/resume",
    "compute/setCustomFields",
    "compute/snapshotCreate",
    "compute/snapshotDelete",
    "compute/snapshotRollback",
    "compute/start",
    "compute/stop",
    "compute/tagAdd",
    "compute/tagRemove",
    "compute/unpinFromStack",
    "compute/update",
    "compute/userGrant",
    "compute/userRevoke",
    "compute/userUpdate",
    "disks/limitIO",
    "disks/resize2",
    "kvmx86/create",
];

pub async fn findings(client: &Client) -> Vec<Finding> {
    let mut findings = Vec::new();
    for call in WRITES {
        match client.try_out(call).await {
            Ok(()) => {}
            Err(Fault::Permanent(failure))
                if matches!(failure.code, Code::PermissionDenied | Code::NotFound) =>
            {
                findings.push(Finding::Warning(format!("jobs cannot call {}", failure.message)));
            }
            // The rest would most likely fare the same.
            Err(fault) => {
                findings
                    .push(Finding::Warning(format!("the calls that write could not all be tried: {fault}")));
                break;
            }
        }
    }
    if findings.is_empty() {
        findings.push(Finding::Good(format!("the {} calls that write are open to this login", WRITES.len())));
    }
    findings
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn every_call_that_a_step_makes_is_tried() {
        let is_call =
            |text: &&str| ["compute/", "disks/", "kvmx86/"].iter().any(|group| text.starts_with(group));
        let made = BTreeSet::from_iter(include_str!("call/form.rs").split('"').filter(is_call));
        assert_eq!(made, BTreeSet::from(super::WRITES));
    }
}
