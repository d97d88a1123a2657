//! A new boot disk: imported beside the old one while the VM runs on, so a bad image harms nothing.

use serde_json::Value;
use vmjobs_engine::Planned;
use vmjobs_schemas::Failure;

use super::Planner;
use crate::kube::Write;
use crate::kube::object::{name, set};
use crate::kubevirt::api::DATA_VOLUME;
use crate::kubevirt::fields::disks::{self, Parts};
use crate::kubevirt::steps::{Step, Until};
use crate::kubevirt::vm::import_trouble;

/// Without it, some storage classes would wait for the VM's next start before importing.
const BIND_AT_ONCE: &str = "cdi.kubevirt.io/storage.bind.immediate.requested";

impl Planner<'_> {
    pub(super) fn rebuild(&mut self, imported: Option<&Value>) -> Result<(), Failure> {
        let (stored, run_state) = (self.vm.clone(), self.wanted_run_state()?);
        let disk = disks::boot_disk(&stored.object)
            .ok_or_else(|| Failure::invalid("image", "the VM has no boot disk"))?;
        let parts = Parts::of(&stored, disk);
        let template = disks::replacement(&stored, disk, self.request.job.vm_spec(), &self.marker)?;
        // A disk that the VM only refers to is somebody else's to delete.
        let is_own = !parts.template.is_null() && !parts.data_volume.is_null();
        let mut delete_old = is_own.then(|| Write::delete(DATA_VOLUME, parts.data_volume));

        if name(parts.template) == name(&template) {
            delete_old = self.request.done.iter().find_map(|step| match &step.until {
                Until::Imported { replaces } => replaces.clone(),
                _ => None,
            });
            self.configure(&stored, "configure", Until::Stored)?;
        } else {
            match imported {
                None => self.import(&template, delete_old.clone()),
                Some(volume) if volume["status"]["phase"] == "Succeeded" => {}
                Some(volume) => {
                    self.abandon(volume);
                    return Ok(());
                }
            }
            if run_state.runs == Some(false) {
                self.stop(run_state.strategy)?;
            } else {
                if self.vm.is_meant_to_run() {
                    self.choose(run_state.strategy);
                }
                self.stop_for_now(false)?;
            }
            let stopped = self.vm.clone();
            disks::put_volume(&mut self.vm.object, disk, &parts, Some(template));
            self.configure(&stopped, "switch to the new disk", Until::Stored)?;
        }
        if let Some(delete) =
            delete_old.filter(|delete| !self.has_written_to(&DATA_VOLUME, delete.target().1))
        {
            self.plan.push(Planned::new(Step::write(delete, Until::Stored), "delete the old disk"));
        }
        self.reach(run_state)
    }

    fn import(&mut self, template: &Value, replaces: Option<Write>) {
        let mut volume = self.owned(template.clone());
        set(&mut volume, &["metadata", "annotations", BIND_AT_ONCE], "true");
        let step = Step::write(Write::create(DATA_VOLUME, volume), Until::Imported { replaces });
        self.plan.push(Planned::new(step, "import the image"));
    }

    /// CDI would go on trying for ever.
    fn abandon(&mut self, volume: &Value) {
        let reason =
            import_trouble(volume).unwrap_or_else(|| format!("DataVolume {} made no progress", name(volume)));
        let step = Step::write(Write::delete(DATA_VOLUME, volume), Until::Abandoned { reason });
        self.plan.push(Planned::new(step, "give up the import"));
    }
}
