//! A VM as the cluster holds it: the VirtualMachine, its current boot, and what its volumes refer to.

use std::collections::BTreeMap;

use serde_json::Value;
use vmjobs_schemas::{Power, Resource, spec::kubevirt::RunStrategy};

use crate::kube::object::{condition, explanation, given, is_deleting, items, name, set, text, typed, uid};

#[derive(Clone, Default)]
pub struct Vm {
    /// The VirtualMachine: what is wanted.
    pub object: Value,
    /// The VirtualMachineInstance: one boot, with a uid of its own.
    pub instance: Option<Value>,
    /// These three are by name, and hold what exists of what the volumes refer to.
    pub data_volumes: BTreeMap<String, Value>,
    pub claims: BTreeMap<String, Value>,
    /// A Secret that was not looked up has no entry, and one that does not exist is null.
    pub secrets: BTreeMap<String, Value>,
}

impl Vm {
    pub fn name(&self) -> &str {
        name(&self.object)
    }

    pub fn uid(&self) -> &str {
        uid(&self.object)
    }

    /// What the next boot will be made from.
    pub fn template(&self) -> &Value {
        &self.object["spec"]["template"]["spec"]
    }

    /// The run strategy, which older VMs give as `running`. `None` is one that jobs cannot set.
    pub fn run_strategy(&self) -> Option<RunStrategy> {
        match self.object["spec"]["running"].as_bool() {
            Some(true) => Some(RunStrategy::Always),
            Some(false) => Some(RunStrategy::Halted),
            None => typed(&self.object["spec"]["runStrategy"]),
        }
    }

    /// The VirtualMachine with another run strategy. It may not hold both fields, so `running` stays
    /// only while it can say the same.
    pub fn with_run_strategy(&self, strategy: RunStrategy) -> Value {
        let mut object = self.object.clone();
        let as_flag = object["spec"]["running"].is_boolean()
            && matches!(strategy, RunStrategy::Always | RunStrategy::Halted);
        set(&mut object, &["spec", "running"], as_flag.then_some(strategy == RunStrategy::Always));
        set(&mut object, &["spec", "runStrategy"], (!as_flag).then(|| strategy.to_string()));
        object
    }

    /// The instance, unless its guest has ended.
    pub fn boot(&self) -> Option<&Value> {
        self.instance.as_ref().filter(|it| !matches!(text(&it["status"]["phase"]), "Succeeded" | "Failed"))
    }

    /// The starts and stops that the controller has yet to carry out.
    pub fn requests(&self) -> &[Value] {
        items(&self.object["status"]["stateChangeRequests"])
    }

    pub fn has_request(&self, action: &str) -> bool {
        self.requests().iter().any(|request| request["action"] == action)
    }

    /// Whether the VM runs, or will without anyone asking again.
    pub fn is_meant_to_run(&self) -> bool {
        let stays_up = self.boot().is_some_and(|boot| !is_deleting(boot)) && !self.has_request("Stop");
        // The controller notes the strategy only once it has started the VM under it.
        let is_new = self.object["status"]["runStrategy"] != "RerunOnFailure";
        match self.run_strategy() {
            Some(RunStrategy::Always) => true,
            Some(RunStrategy::Halted) => false,
            Some(RunStrategy::Once) => stays_up || self.instance.is_none(),
            Some(RunStrategy::RerunOnFailure) if is_new => true,
            _ => stays_up || self.has_request("Start"),
        }
    }

    /// Whether the guest would be given no time to shut down.
    pub fn is_being_killed(&self) -> bool {
        self.boot().is_some_and(|boot| boot["spec"]["terminationGracePeriodSeconds"] == 0)
    }

    /// `status.printableStatus` is only a summary, and is stale just after a write.
    pub fn power(&self) -> Power {
        match self.boot() {
            _ if !self.requests().is_empty() => Power::Unknown,
            None if !self.is_meant_to_run() => Power::Stopped,
            Some(boot)
                if self.is_meant_to_run() && !is_deleting(boot) && boot["status"]["phase"] == "Running" =>
            {
                if condition(boot, "Paused", true).is_some() {
                    Power::Paused
                } else {
                    Power::Running
                }
            }
            _ => Power::Unknown,
        }
    }

    pub fn node(&self) -> Option<String> {
        given(&self.boot()?["status"]["nodeName"])
    }

    pub fn addresses(&self) -> Vec<String> {
        let interfaces = self.boot().map_or(&[][..], |boot| items(&boot["status"]["interfaces"]));
        let mut addresses = Vec::new();
        for interface in interfaces {
            let all = std::iter::once(&interface["ipAddress"]).chain(items(&interface["ipAddresses"]));
            for address in all.filter_map(given) {
                if !address.starts_with("fe80:") && !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
        }
        addresses
    }

    /// Whether the cluster holds a change back for the next boot.
    pub fn restart_required(&self) -> bool {
        self.boot().is_some() && condition(&self.object, "RestartRequired", true).is_some()
    }

    /// Why a disk is not coming about. CDI retries for ever, so a failing import is never `Failed`.
    pub fn disk_trouble(&self) -> Option<String> {
        self.data_volumes.values().find_map(import_trouble)
    }

    /// Why the VM is not coming up, if the cluster has run into something that it will keep retrying.
    pub fn start_trouble(&self) -> Option<String> {
        const FAILING: [&str; 6] = [
            "ErrorPvcNotFound",
            "DataVolumeError",
            "ErrorUnschedulable",
            "ErrImagePull",
            "ImagePullBackOff",
            "CrashLoopBackOff",
        ];
        let failure = condition(&self.object, "Failure", true).and_then(explanation);
        let summary = self.object["status"]["printableStatus"].as_str().filter(|it| FAILING.contains(it));
        let summary = summary.map(|summary| {
            let mut causes = ["PodScheduled", "Synchronized", "Ready"].into_iter();
            let cause = causes.find_map(|kind| explanation(condition(&self.object, kind, false)?));
            cause.map_or(summary.to_owned(), |cause| format!("{summary}: {cause}"))
        });
        let ended = self.instance.as_ref().filter(|it| it["status"]["phase"] == "Failed");
        let ended = ended.map(|it| format!("its instance failed: {}", text(&it["status"]["reason"])));
        self.disk_trouble().or(failure).or(summary).or(ended)
    }

    pub fn resource(&self) -> Resource {
        let status = given(&self.object["status"]["printableStatus"]);
        Resource {
            id: self.name().to_owned(),
            uid: Some(self.uid().to_owned()),
            name: Some(self.name().to_owned()),
            node: self.node(),
            power: Some(self.power()),
            addresses: self.addresses(),
            details: status.into_iter().map(|status| ("status".to_owned(), status.into())).collect(),
        }
    }
}

pub fn import_trouble(volume: &Value) -> Option<String> {
    let status = &volume["status"];
    let stalled = condition(volume, "Running", false).filter(|running| {
        status["restartCount"].as_u64() >= Some(3) || running["reason"] == "ImagePullFailed"
    });
    let unbound = condition(volume, "Bound", false).filter(|bound| text(&bound["reason"]).starts_with("Err"));
    let cause =
        stalled.or(unbound).and_then(explanation).or((status["phase"] == "Failed").then(|| "failed".into()));
    cause
        .filter(|_| status["phase"] != "Succeeded")
        .map(|cause| format!("DataVolume {}: {cause}", name(volume)))
}
