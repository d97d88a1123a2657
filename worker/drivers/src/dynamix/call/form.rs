//! The call that each write makes.

use serde_json::{Map, Value, json};
use vmjobs_engine::Call;
use vmjobs_schemas::{Failure, spec::dynamix::Network};

use crate::dynamix::{
    client::Form,
    fields::NewCompute,
    model::{CREATED_BY, Disk, Rule},
    step::{Step, Write},
    unverified,
};

macro_rules! form {
    ($($name:expr => $value:expr),* $(,)?) => { vec![$(($name, $value.to_string())),*] };
}

/// Adds the parameters that have a value.
fn with_optional<const N: usize>(mut form: Form, more: [(&'static str, Option<String>); N]) -> Form {
    form.extend(more.into_iter().filter_map(|(name, value)| Some((name, value?))));
    form
}

/// The parameters that set [`unverified`] options.
fn option_parameters(options: &Map<String, Value>) -> impl Iterator<Item = (&'static str, String)> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    unverified::ALL.into_iter().filter_map(move |name| Some((name, plain(options.get(name)?))))
}

impl Step {
    /// The call and its parameters. Flags are always sent, since the server's defaults are not known.
    pub fn request(&self, call: &Call<'_>) -> Result<(&'static str, Form), Failure> {
        let (name, form) = self.without_policy(call)?;
        Ok((name, with_optional(form, [("storage_policy_id", self.policy.map(|id| id.to_string()))])))
    }

    fn without_policy(&self, call: &Call<'_>) -> Result<(&'static str, Form), Failure> {
        let text = |number: &Option<u64>| number.map(|number| number.to_string());
        let either = |first, yes, no| if first { yes } else { no };
        let of_rule = |rule: &Rule| form!["topology" => rule.topology, "policy" => rule.policy, "mode" => rule.mode, "key" => rule.key, "value" => rule.value];
        let (name, form): (_, Form) = match &self.write {
            Write::Create { rg_id } => {
                return Ok(("kvmx86/create", create_form(call, *rg_id)?));
            }
            Write::GrowDisk { id, size_gb, boot: true } => {
                return Ok(("disks/resize2", form!["diskId" => id, "size" => size_gb]));
            }
            Write::LimitDisk { id, limits } => {
                let given = |name: &'static str| Some((name, limits.get(name)?.to_string()));
                let limits = Disk::LIMITS.into_iter().filter_map(given);
                return Ok(("disks/limitIO", form!["diskId" => id].into_iter().chain(limits).collect()));
            }
            Write::Discard { .. } => return Err(Failure::invalid("vm", "there is no compute to discard")),
            Write::Clone { snapshot, .. } => (
                "compute/clone",
                with_optional(form!["name" => call.vm], [("snapshotName", snapshot.clone())]),
            ),
            Write::Delete { permanently, detach_disks } => {
                ("compute/delete", form!["permanently" => permanently, "detachDisks" => detach_disks])
            }
            Write::Restore => ("compute/restore", form![]),
            Write::Redeploy { image, size_gb, data_disks, .. } => {
                let fate = data_disks.to_string().to_uppercase();
                let form = form!["imageId" => image, "dataDisks" => fate, "autoStart" => false, "forceStop" => false];
                ("compute/redeploy", with_optional(form, [("diskSize", text(size_gb))]))
            }
            Write::Start => ("compute/start", form![]),
            Write::ShutDown { .. } => ("compute/stop", form!["force" => false]),
            Write::PowerOff => ("compute/stop", form!["force" => true]),
            Write::Reset => ("compute/reset", form![]),
            Write::Pause => ("compute/pause", form![]),
            Write::Resume => ("compute/resume", form![]),
            Write::Enable { enabled } => (either(*enabled, "compute/enable", "compute/disable"), form![]),
            Write::Snapshot { label } => ("compute/snapshotCreate", form!["label" => label]),
            Write::DeleteSnapshot { label } => ("compute/snapshotDelete", form!["label" => label]),
            Write::Rollback { label } => ("compute/snapshotRollback", form!["label" => label]),
            Write::Rename { name } => ("compute/update", form!["name" => name]),
            // The platform takes an empty value for none, and would leave the description as it is.
            Write::Describe { text } if text.is_empty() => ("compute/update", form!["desc" => " "]),
            Write::Describe { text } => ("compute/update", form!["desc" => text]),
            Write::SetOptions { options } => ("compute/update", option_parameters(options).collect()),
            Write::Move { rg_id, name } => (
                "compute/moveToRg",
                form!["rgId" => rg_id, "name" => name, "autostart" => false, "forceStop" => false],
            ),
            Write::Resize { cpus, ram_mb, force } => {
                ("compute/resize", form!["cpu" => cpus, "ram" => ram_mb, "force" => force])
            }
            Write::AddDisk { name, size_gb, pool, sep_id, image } => {
                let form = form!["diskName" => name, "size" => size_gb, "diskType" => "D", "desc" => Disk::mark(self.compute)];
                (
                    "compute/diskAdd",
                    with_optional(
                        form,
                        [("pool", pool.clone()), ("sepId", text(sep_id)), ("imageId", text(image))],
                    ),
                )
            }
            Write::GrowDisk { id, size_gb, .. } => {
                ("compute/diskResize", form!["diskId" => id, "size" => size_gb])
            }
            Write::AttachDisk { id } => ("compute/diskAttach", form!["diskId" => id]),
            Write::DetachDisk { id } => ("compute/diskDetach", form!["diskId" => id]),
            Write::AttachNetwork { network, .. } => {
                let more = [
                    ("ipAddr", network.address.map(|address| address.to_string())),
                    (unverified::MTU, text(&network.mtu.map(u64::from))),
                ];
                (
                    "compute/netAttach",
                    with_optional(form!["netType" => network.net_type, "netId" => network.net_id], more),
                )
            }
            // By its address, a repeat could hit a newer NIC.
            Write::DetachNetwork { mac } => ("compute/netDetach", form!["mac" => mac]),
            Write::AddForward { rule } => {
                let (proto, start, end, local) = rule.ports();
                let end = if end == start { -1 } else { end };
                (
                    "compute/pfwAdd",
                    form!["publicPortStart" => start, "publicPortEnd" => end, "localBasePort" => local, "proto" => proto],
                )
            }
            Write::DeleteForward { id } => ("compute/pfwDel", form!["ruleId" => id]),
            Write::PciDevice { id, attached } => (
                either(*attached, "compute/attachPciDevice", "compute/detachPciDevice"),
                form!["deviceId" => id],
            ),
            Write::InsertCd { image } => ("compute/cdInsert", form!["cdromId" => image]),
            Write::EjectCd { .. } => ("compute/cdEject", form![]),
            Write::AffinityLabel { label } if label.is_empty() => ("compute/affinityLabelRemove", form![]),
            Write::AffinityLabel { label } => ("compute/affinityLabelSet", form!["affinityLabel" => label]),
            Write::AddRule { anti, rule } => {
                (either(*anti, "compute/antiAffinityRuleAdd", "compute/affinityRuleAdd"), of_rule(rule))
            }
            Write::RemoveRule { anti, rule, .. } => {
                (either(*anti, "compute/antiAffinityRuleRemove", "compute/affinityRuleRemove"), of_rule(rule))
            }
            Write::SetCustomFields { fields } => {
                ("compute/setCustomFields", form!["customFields" => Value::from(fields.clone())])
            }
            Write::ClearCustomFields => ("compute/deleteCustomFields", form![]),
            Write::AddTag { key, value } => ("compute/tagAdd", form!["key" => key, "value" => value]),
            Write::RemoveTag { key } => ("compute/tagRemove", form!["key" => key]),
            Write::Grant { user, right, update } => (
                either(*update, "compute/userUpdate", "compute/userGrant"),
                form!["userName" => user, "accesstype" => right],
            ),
            Write::Revoke { user } => ("compute/userRevoke", form!["userName" => user]),
            Write::SetBootOrder { order } => {
                ("compute/bootOrderSet", order.iter().map(|kind| ("order", kind.clone())).collect())
            }
            Write::Pin { pinned } => {
                (either(*pinned, "compute/pinToStack", "compute/unpinFromStack"), form![])
            }
        };
        Ok((name, [form!["computeId" => self.compute], form].concat()))
    }
}

/// The parameters of `kvmx86/create`. It takes no tags, so the description marks the compute as this job's.
fn create_form(call: &Call<'_>, rg_id: u64) -> Result<Form, Failure> {
    let new = NewCompute::of(call.spec.vm())?;
    let mut form = form![
        "rgId" => rg_id,
        "name" => call.vm,
        "cpu" => new.cpus,
        "ram" => new.ram_mb,
        "desc" => format!("{CREATED_BY}{}", call.marker),
        "start" => false,
    ];
    form.extend(match new.image {
        Some(image) => form!["imageId" => image],
        None => form![unverified::WITHOUT_BOOT_DISK => true],
    });
    match new.networks.as_deref() {
        None => {}
        Some([]) => form.extend(form!["interfaces" => "[]"]),
        Some(networks) => {
            form.extend(networks.iter().map(|network| ("interfaces", interface(network).to_string())))
        }
    }
    form.extend(option_parameters(&new.options));
    Ok(with_optional(
        form,
        [
            ("bootDisk", new.boot_disk_gb.map(|size| size.to_string())),
            ("sepId", new.sep_id.map(|id| id.to_string())),
            ("pool", new.pool),
            ("driver", new.driver),
            ("userdata", new.userdata),
            ("IS", new.is),
            ("ipaType", new.ipa_type),
            ("customFields", new.custom_fields.map(|fields| json!(fields).to_string())),
        ],
    ))
}

fn interface(network: &Network) -> Value {
    let mut interface = json!({"netType": network.net_type, "netId": network.net_id});
    network.address.into_iter().for_each(|address| interface["ipAddr"] = json!(address));
    network.mtu.into_iter().for_each(|mtu| interface[unverified::MTU] = json!(mtu));
    interface
}
