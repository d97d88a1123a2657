//! Moving a VM to another node.

use vmjobs_engine::{Plan, Planned};

use crate::proxmox::model::{Step, Vm, Write};

pub fn migrate(vm: &Vm, target: &str, storage: Option<&str>) -> Plan<Step> {
    if vm.node == target {
        return Plan::default();
    }
    let write =
        Write::Migrate { target: target.into(), online: vm.is_up(), storage: storage.map(String::from) };
    Planned::new(Step::on(vm, write), format!("migrate to {target}")).into()
}
