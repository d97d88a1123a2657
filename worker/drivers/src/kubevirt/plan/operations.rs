//! Migrations, snapshots and restores. Each is an object that the job names, so a second request for
//! the same one is refused rather than carried out.

use serde_json::{Value, json};
use vmjobs_engine::{Planned, change};
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::{Action, Code, Failure, Power};

use super::Planner;
use crate::kube::object::{condition, explanation, name, set};
use crate::kube::{Kind, Write};
use crate::kubevirt::api::{MIGRATION, RESTORE, SNAPSHOT, TAKEN_ANNOTATION, VM, VM_UID_LABEL};
use crate::kubevirt::fields::invalid;
use crate::kubevirt::observe::snapshot_object_name;
use crate::kubevirt::steps::{Step, Until};

impl Planner<'_> {
    fn has_operated(&self) -> bool {
        self.has_done(|step| step.until == Until::Ended)
    }

    fn operation(&self, kind: Kind, metadata: Value, spec: Value, summary: String) -> Planned<Step> {
        let object = self.owned(json!({"metadata": metadata, "spec": spec}));
        Planned::new(Step::write(Write::create(kind, object), Until::Ended), summary)
    }

    fn reference(&self) -> Value {
        json!({"apiGroup": VM.group(), "kind": VM.name, "name": self.vm.name()})
    }

    pub(super) fn migrate(&mut self) -> Result<(), Failure> {
        let (params, node) = (&self.request.job.params, self.vm.node());
        if params.timeout.is_some() {
            return Err(Failure::unsupported(
                "params.timeout",
                "the cluster's migration policy sets the time limits",
            ));
        }
        if self.has_operated() || (params.node.is_some() && params.node == node) {
            return Ok(());
        }
        let boot = self.vm.boot().filter(|_| matches!(self.vm.power(), Power::Running | Power::Paused));
        if let Some(obstacle) =
            condition(boot.ok_or_else(|| self.wrong_state("running"))?, "LiveMigratable", false)
        {
            return Err(Failure::new(
                Code::InvalidState,
                explanation(obstacle).unwrap_or("the VM cannot migrate".into()),
            ));
        }
        if params.node.is_none()
            && params.exclude_nodes.iter().any(|excluded| Some(excluded) != node.as_ref())
        {
            let why =
                "the scheduler avoids only the node that the VM is on; cordon the others, or name a `node`";
            return Err(Failure::unsupported("params.exclude_nodes", why));
        }
        let mut spec = json!({"vmiName": self.vm.name()});
        set(&mut spec, &["addedNodeSelector", "kubernetes.io/hostname"], params.node.clone());
        let metadata = json!({"name": self.marker.name_for(self.vm.name(), "migration")});
        let moved = params.node.as_ref().map(|to| change("node", &node, to));
        self.plan.push(self.operation(MIGRATION, metadata, spec, "migrate".into()).changing(moved));
        Ok(())
    }

    /// Takes a snapshot if the action is that, and then deletes what the job wants gone.
    pub(super) fn snapshots(&mut self, existing: &[(String, Value)]) -> Result<(), Failure> {
        if self.request.action == Action::Snapshot && !self.has_operated() {
            self.take_snapshot(existing)?;
        }
        // One that failed holds nothing, so it must not count as one that is kept.
        let prefix = self.request.job.params.prefix.as_deref();
        let is_wreck = |(name, it): &&(String, Value)| {
            it["status"]["phase"] == "Failed" && prefix.is_some_and(|it| name.starts_with(it))
        };
        let sound = existing.iter().filter(|snapshot| !is_wreck(snapshot)).map(|(name, _)| name.as_str());
        let surplus = self.request.snapshots_to_delete(sound);
        for (name, snapshot) in existing.iter().filter(|it| is_wreck(it) || surplus.contains(&it.0.as_str()))
        {
            let step = Step::write(Write::delete(SNAPSHOT, snapshot), Until::Gone);
            let deleted = change(format!("snapshots.{name}"), name, ());
            self.plan.push(Planned::new(step, format!("delete snapshot {name}")).changing([deleted]));
        }
        Ok(())
    }

    fn take_snapshot(&mut self, existing: &[(String, Value)]) -> Result<(), Failure> {
        let snapshot = self.request.snapshot_name();
        let object_name = snapshot_object_name(&self.vm, &snapshot);
        let field =
            if self.request.job.params.prefix.is_some() { "params.prefix" } else { "params.snapshot" };
        names::object_name(&object_name).map_err(invalid(field))?;
        if existing.iter().any(|(name, _)| *name == snapshot) {
            return Err(Failure::new(
                Code::AlreadyExists,
                format_args!("{} has a snapshot {snapshot}", self.vm.name()),
            ));
        }
        let metadata = json!({
            "name": object_name,
            "labels": {VM_UID_LABEL: self.vm.uid()},
            "annotations": {TAKEN_ANNOTATION: format!("{:.6}", self.request.started)},
        });
        let planned = self.operation(
            SNAPSHOT,
            metadata,
            json!({"source": self.reference()}),
            format!("take snapshot {snapshot}"),
        );
        self.plan.push(planned.changing([change(format!("snapshots.{snapshot}"), (), &snapshot)]));
        Ok(())
    }

    /// The snapshot that the job names, which `vm` must have.
    pub(super) fn usable_snapshot<'s>(
        &self,
        existing: &'s [(String, Value)],
        vm: &str,
    ) -> Result<&'s Value, Failure> {
        let wanted = self.request.snapshot_name();
        match existing.iter().find(|(name, _)| *name == wanted) {
            Some((_, snapshot)) if snapshot["status"]["readyToUse"] == true => Ok(snapshot),
            Some(_) => Err(Failure::new(
                Code::InvalidState,
                format_args!("the snapshot {wanted} is not ready to use"),
            )),
            None => Err(Failure::new(Code::NotFound, format_args!("{vm} has no snapshot {wanted}"))),
        }
    }

    pub(super) fn roll_back(&mut self, existing: &[(String, Value)]) -> Result<(), Failure> {
        if self.has_operated() {
            return Ok(());
        }
        let snapshot = self.usable_snapshot(existing, self.vm.name())?;
        self.stop_for_now(false)?;
        // If somebody starts the VM meanwhile, the restore must not lie in wait for its next stop.
        let spec = json!({
            "target": self.reference(), "virtualMachineSnapshotName": name(snapshot),
            "targetReadinessPolicy": "FailImmediate",
        });
        let metadata = json!({"name": self.marker.name_for(self.vm.name(), "restore")});
        let summary = format!("roll back to {}", self.request.snapshot_name());
        self.plan.push(self.operation(RESTORE, metadata, spec, summary));
        Ok(())
    }
}
