//! Making a compute. It is made stopped, and a second round of planning does the rest.

use serde_json::{Value, json};
use uuid::Uuid;
use vmjobs_engine::{Plan, Planned, Request, changes};
use vmjobs_schemas::{Action, Code, Failure, Job, spec::dynamix::Network};

use super::{draft::Draft, limits, require_snapshot, update};
use crate::dynamix::{
    client::Form,
    compute::{CREATED_BY, Compute, Disk, Interface, Summary},
    observe::{Observed, as_id},
    state::{BOOT, state},
    steps::{Step, Write, form, option_parameters, with_optional},
    unverified,
};

pub fn plan(request: &Request<'_, Step>, observed: &Observed, groups: &[u64]) -> Result<Plan<Step>, Failure> {
    let (job, name) = (request.job, request.job.subject());
    let block = limits::block(job.vm_spec());
    if as_id(name).is_some() {
        return Err(Failure::invalid("vm", "the platform chooses a new compute's id; give a name"));
    }
    if block.name.as_ref().is_some_and(|other| other.as_str() != name) {
        return Err(Failure::invalid("dynamix.name", "renames a compute that exists; `vm` names a new one"));
    }
    let (step, summary, mut expected) = if request.action == Action::Clone {
        let from = job.params.from.as_deref().unwrap_or_default();
        let source = observed.source.as_ref().ok_or_else(|| {
            Failure::new(Code::NotFound, format_args!("params.from: {from} does not exist"))
        })?;
        job.params.snapshot.iter().try_for_each(|label| require_snapshot(source, label))?;
        let write = Write::Clone { rg_id: source.summary.rg_id, snapshot: job.params.snapshot.clone() };
        (
            Step { compute: source.summary.id, write },
            format!("clone {from}"),
            Compute { forwards: Vec::new(), ..source.clone() },
        )
    } else {
        let rg_id = block.rg_id.or(groups.first().copied()).unwrap_or_default();
        create_form(job, rg_id, request.marker)?;
        (Step { compute: 0, write: Write::Create { rg_id } }, "create".into(), as_created(job, rg_id)?)
    };
    if let Some(binned) = observed.binned.iter().find(|binned| binned.rg_id == expected.summary.rg_id) {
        let advice = "`restore` it, or `delete` it with params.permanently";
        return Err(Failure::new(
            Code::AlreadyExists,
            format_args!("compute {} in the recycle bin holds the name {name}; {advice}", binned.id),
        ));
    }
    (expected.summary.name, expected.summary.tech_status) = (name.into(), "STOPPED".into());

    // What the second round would refuse is refused now, and a dry run shows its steps too.
    let second = Request { action: Action::Update, created: true, ..*request };
    let mut rest = Draft::new(&second, &expected);
    update::plan(&mut rest)?;
    if request.action == Action::Create {
        expected.recent.0.retain(|name, _| {
            limits::hardware_options(job.vm_spec()).iter().any(|(_, asked, _)| asked == name)
        });
    }
    let mut made = changes(Value::Null, state(&expected));
    // What the platform will choose, or has yet to, is no change to report.
    made.retain(|change| ![json!([]), json!(0), json!(false)].contains(&change.to) && change.path != "power");
    let mut plan = Plan::from(Planned::new(step, summary).changing(made).creating(None));
    plan.steps.extend(rest.plan.steps.into_iter().filter(|_| job.dry_run));
    plan.then_replan = true;
    Ok(plan)
}

/// The parameters of `kvmx86/create`. It takes no tags, so the description marks the compute as this job's.
pub fn create_form(job: &Job, rg_id: u64, marker: Uuid) -> Result<Form, Failure> {
    let (spec, block) = (job.vm_spec(), limits::block(job.vm_spec()));
    let needed = |path| Failure::invalid(path, "a new compute needs this");
    let mut form = form![
        "rgId" => rg_id,
        "name" => job.subject(),
        "cpu" => limits::cpus(spec, None)?.ok_or_else(|| needed("cpu.cores"))?,
        "ram" => limits::ram_mb(spec, None)?.ok_or_else(|| needed("memory"))?,
        "desc" => format!("{CREATED_BY}{marker}"),
        "start" => false,
    ];
    match (block.without_boot_disk == Some(true), limits::image_id(spec)?) {
        (false, image) => form.extend(form!["imageId" => image.ok_or_else(|| needed("image"))?]),
        (true, None) if !spec.disks.contains_key(BOOT) && block.sep_id.is_none() => {
            form.extend(form![unverified::WITHOUT_BOOT_DISK => true]);
        }
        (true, _) => {
            return Err(Failure::invalid(
                "dynamix.without_boot_disk",
                "contradicts `image`, `disks.boot` and `sep_id`",
            ));
        }
    }
    match limits::networks(spec).as_deref() {
        // Left out, the group's default network is attached.
        None => {}
        Some([]) => form.extend(form!["interfaces" => "[]"]),
        Some(networks) => {
            form.extend(networks.iter().map(|network| ("interfaces", interface(network).to_string())))
        }
    }
    let options =
        limits::hardware_options(spec).into_iter().map(|(_, name, value)| (name.to_owned(), value)).collect();
    form.extend(option_parameters(&options));
    Ok(with_optional(
        form,
        [
            ("bootDisk", limits::disk_gb(spec, BOOT)?.map(|size| size.to_string())),
            ("sepId", block.sep_id.map(|id| id.to_string())),
            ("pool", boot_pool(job)),
            ("driver", block.compute_driver().map(|driver| driver.to_string())),
            ("userdata", limits::userdata(spec)),
            ("IS", block.is.clone()),
            ("ipaType", block.ipa_type.clone()),
            ("customFields", block.custom_fields.value().map(|fields| json!(fields).to_string())),
        ],
    ))
}

fn interface(network: &Network) -> Value {
    let mut interface = json!({"netType": network.net_type, "netId": network.net_id});
    network.address.into_iter().for_each(|address| interface["ipAddr"] = json!(address));
    network.mtu.into_iter().for_each(|mtu| interface[unverified::MTU] = json!(mtu));
    interface
}

fn boot_pool(job: &Job) -> Option<String> {
    job.vm_spec().disks.get(BOOT)?.value()?.storage.clone()
}

/// The compute that [`create_form`] should make, on a platform that has every feature.
fn as_created(job: &Job, rg_id: u64) -> Result<Compute, Failure> {
    let (spec, block) = (job.vm_spec(), limits::block(job.vm_spec()));
    let boot = Disk {
        id: u64::MAX,
        kind: "B".into(),
        size_max: limits::disk_gb(spec, BOOT)?.unwrap_or_default(),
        sep_id: block.sep_id.unwrap_or_default(),
        pool: boot_pool(job).unwrap_or_default(),
        ..Disk::default()
    };
    let mut compute = Compute {
        summary: Summary { rg_id, status: "ENABLED".into(), ..Summary::default() },
        driver: block.compute_driver().map(|driver| driver.to_string()).unwrap_or_default(),
        cpus: limits::cpus(spec, None)?.unwrap_or_default(),
        ram: limits::ram_mb(spec, None)?.unwrap_or_default(),
        image_id: limits::image_id(spec)?.unwrap_or_default(),
        disks: (block.without_boot_disk != Some(true)).then_some(boot).into_iter().collect(),
        custom_fields: block.custom_fields.value().cloned().unwrap_or_default(),
        userdata: limits::userdata(spec).unwrap_or_default().into(),
        pci_devices: Some(Vec::new()),
        ..Compute::default()
    };
    let defaults = [(unverified::AUTO_START, json!(false)), (unverified::CD_IMAGE, json!(0))];
    let asked = limits::hardware_options(spec).into_iter().map(|(_, name, value)| (name, value));
    compute.recent.0.extend(asked.chain(defaults).map(|(name, value)| (name.to_owned(), value)));
    match limits::networks(spec) {
        Some(networks) => networks
            .into_iter()
            .for_each(|network| Write::AttachNetwork { network, known: None }.apply(&mut compute)),
        // The group's default network, which may well be a ViNS.
        None if block.port_forwarding.value().is_some() => {
            compute.summary.interfaces.push(Interface { net_type: "VINS".into(), ..Interface::default() });
        }
        None => {}
    }
    Ok(compute)
}
