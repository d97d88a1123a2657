//! What a read should show after a step. What the platform will choose is left empty, and no state shows it.

mod compute;

use serde_json::json;
use vmjobs_engine::Call;

use super::{
    fields::NewCompute,
    model::{Compute, Disk, Interface, Summary},
    read::Seen,
    step::{Step, Write},
    unverified,
};

pub fn predict(step: &Step, call: &Call<'_>, seen: &mut Seen) {
    seen.is_certain |= matches!(step.write, Write::Create { .. } | Write::Clone { .. });
    match &step.write {
        Write::Create { rg_id } => {
            seen.compute =
                NewCompute::of(call.spec.vm()).ok().map(|new| created(new, call.vm, *rg_id, step.policy));
        }
        Write::Clone { .. } => seen.compute = seen.source.clone().map(|source| cloned(source, call.vm)),
        Write::Delete { .. } => seen.compute = None,
        write => {
            if *write == Write::Restore {
                seen.compute = seen.compute.take().or(seen.deleted.take());
            }
            seen.compute.iter_mut().for_each(|compute| write.apply(compute));
        }
    }
}

/// The compute that a platform with every feature would make.
fn created(new: NewCompute, name: &str, rg_id: u64, policy: Option<u64>) -> Compute {
    let boot_disk = Disk {
        id: u64::MAX,
        kind: "B".into(),
        size_max: new.boot_disk_gb.unwrap_or_default(),
        sep_id: new.sep_id.unwrap_or_default(),
        pool: new.pool.unwrap_or_default(),
        storage_policy_id: policy.unwrap_or_default(),
        ..Disk::default()
    };
    let (name, status, tech_status) = (name.into(), "ENABLED".into(), "STOPPED".into());
    let mut compute = Compute {
        summary: Summary { name, rg_id, status, tech_status, ..Summary::default() },
        driver: new.driver.unwrap_or_default(),
        cpus: new.cpus,
        ram: new.ram_mb,
        image_id: new.image.unwrap_or_default(),
        disks: new.image.map(|_| boot_disk).into_iter().collect(),
        custom_fields: new.custom_fields.unwrap_or_default(),
        userdata: new.userdata.unwrap_or_default().into(),
        pci_devices: Some(Vec::new()),
        ..Compute::default()
    };
    let defaults = [(unverified::AUTO_START.into(), json!(false)), (unverified::CD_IMAGE.into(), json!(0))];
    compute.recent.0.extend(new.options.into_iter().chain(defaults));
    match new.networks {
        Some(networks) => {
            for network in networks {
                Write::AttachNetwork { network, known: None }.apply(&mut compute);
            }
        }
        // The group's default network, which may well be a ViNS.
        None => {
            compute.summary.interfaces.push(Interface { net_type: "VINS".into(), ..Interface::default() })
        }
    }
    compute
}

/// A clone has addresses of its own, and nothing that only one compute can have.
fn cloned(mut copy: Compute, name: &str) -> Compute {
    (copy.summary.name, copy.summary.tech_status) = (name.into(), "STOPPED".into());
    copy.summary.interfaces.iter_mut().for_each(|nic| nic.ip_address.clear());
    copy.pci_devices.iter_mut().for_each(Vec::clear);
    Compute { forwards: Vec::new(), snap_sets: Vec::new(), ..copy }
}
