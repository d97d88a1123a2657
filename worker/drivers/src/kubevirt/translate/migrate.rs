//! Live migration. It is an object that the job names, so a second request for it is refused rather than run.

use vmjobs_engine::{Placement, Plan, Planned};
use vmjobs_schemas::{Code, Failure};

use crate::kube::{Marker, Write};
use crate::kubevirt::api::{MIGRATION, NODE_LABEL};
use crate::kubevirt::model::{LIVE_MIGRATABLE, Migration};
use crate::kubevirt::step::{Step, Until};
use crate::kubevirt::vm::Vm;

pub fn migrate(vm: &Vm, placement: Placement<'_>, marker: &Marker) -> Result<Plan<Step>, Failure> {
    let Some(boot) = vm.boot().filter(|_| vm.is_up()) else {
        let message = format!("cannot migrate {}, which is {}", vm.name(), vm.power());
        return Err(Failure::new(Code::InvalidState, message));
    };
    if placement.node == Some(&boot.status.node) {
        return Ok(Plan::default());
    }
    if let Some(obstacle) = boot.status.conditions.failing(LIVE_MIGRATABLE) {
        let why = obstacle.explanation().unwrap_or("the VM cannot migrate".into());
        return Err(Failure::new(Code::InvalidState, why));
    }
    if placement.node.is_none() && placement.exclude.iter().any(|excluded| *excluded != boot.status.node) {
        let why = "the scheduler avoids only the node that the VM is on; cordon the others, or name a `node`";
        return Err(Failure::unsupported("params.exclude_nodes", why));
    }
    let metadata = vm.child(marker.name_for(vm.name(), "migration"));
    let mut migration = Migration { metadata, ..Migration::default() };
    migration.spec.instance = vm.name().to_owned();
    migration.spec.node_selector.extend(placement.node.map(|node| (NODE_LABEL.to_owned(), node.to_owned())));
    Ok(Planned::new(Step::write(Write::create(MIGRATION, &migration), Until::Ended), "migrate").into())
}
