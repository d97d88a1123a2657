//! The writes, and the call that each makes.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vmjobs_engine::Call;
use vmjobs_schemas::{DataDisks, Failure, Period, spec::dynamix::Network};

use super::{
    client::Form,
    compute::{Forward, OUR_DISK, Rule},
    plan, unverified,
};

/// One write to one compute. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// For a clone its source, and for a create 0.
    pub compute: u64,
    pub write: Write,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Write {
    /// The rest comes from the job, so that its user data is not stored again.
    Create {
        rg_id: u64,
    },
    Clone {
        rg_id: u64,
        snapshot: Option<String>,
    },
    Delete {
        permanently: bool,
        detach_disks: bool,
    },
    Restore,
    Redeploy {
        image: u64,
        size_gb: Option<u64>,
        data_disks: DataDisks,
        old_image: u64,
        old_boot_disk: Option<u64>,
    },
    Start,
    /// With `or_else_force`, running out of time is no failure: a hard stop follows.
    ShutDown {
        timeout: Period,
        or_else_force: bool,
    },
    PowerOff,
    Reset,
    Pause,
    Resume,
    Enable {
        enabled: bool,
    },
    Snapshot {
        label: String,
    },
    DeleteSnapshot {
        label: String,
    },
    Rollback {
        label: String,
    },
    Rename {
        name: String,
    },
    Describe {
        text: String,
    },
    /// Values by their [`unverified`] names.
    SetOptions {
        options: Map<String, Value>,
    },
    Move {
        rg_id: u64,
        name: String,
    },
    Resize {
        cpus: u32,
        ram_mb: u64,
        force: bool,
    },
    AddDisk {
        name: String,
        size_gb: u64,
        pool: Option<String>,
        sep_id: Option<u64>,
        image: Option<u64>,
    },
    GrowDisk {
        id: u64,
        size_gb: u64,
        boot: bool,
    },
    AttachDisk {
        id: u64,
    },
    DetachDisk {
        id: u64,
    },
    /// `known` holds the MACs from before the call, which tell the new card from the others.
    AttachNetwork {
        network: Network,
        known: Option<Vec<String>>,
    },
    DetachNetwork {
        mac: String,
    },
    AddForward {
        rule: Forward,
    },
    DeleteForward {
        id: u64,
    },
    PciDevice {
        id: u64,
        attached: bool,
    },
    InsertCd {
        image: u64,
    },
    /// `blind`: the platform does not show whether there is a CD.
    EjectCd {
        blind: bool,
    },
    AffinityLabel {
        label: String,
    },
    AddRule {
        anti: bool,
        rule: Rule,
    },
    /// The platform allows a rule twice, so `left` says how many copies remain after this.
    RemoveRule {
        anti: bool,
        rule: Rule,
        left: usize,
    },
    SetCustomFields {
        fields: Map<String, Value>,
    },
    ClearCustomFields,
    AddTag {
        key: String,
        value: String,
    },
    RemoveTag {
        key: String,
    },
    Grant {
        user: String,
        right: String,
        update: bool,
    },
    Revoke {
        user: String,
    },
    Pin {
        pinned: bool,
    },
}

macro_rules! form {
    ($($name:expr => $value:expr),* $(,)?) => { vec![$(($name, $value.to_string())),*] };
}
pub(super) use form;

/// Adds the parameters that have a value.
pub fn with_optional<const N: usize>(mut form: Form, more: [(&'static str, Option<String>); N]) -> Form {
    form.extend(more.into_iter().filter_map(|(name, value)| Some((name, value?))));
    form
}

/// The parameters that set [`unverified`] options.
pub fn option_parameters(options: &Map<String, Value>) -> impl Iterator<Item = (&'static str, String)> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    unverified::ALL.into_iter().filter_map(move |name| Some((name, plain(options.get(name)?))))
}

impl Step {
    /// The call and its parameters. Flags are always sent, since the server's defaults are not known.
    pub fn request(&self, call: &Call<'_>) -> Result<(&'static str, Form), Failure> {
        let text = |number: &Option<u64>| number.map(|number| number.to_string());
        let either = |first, yes, no| if first { yes } else { no };
        let of_rule = |rule: &Rule| form!["topology" => rule.topology, "policy" => rule.policy, "mode" => rule.mode, "key" => rule.key, "value" => rule.value];
        let (name, form): (_, Form) = match &self.write {
            Write::Create { rg_id } => {
                return Ok(("kvmx86/create", plan::create_form(call.job, *rg_id, call.marker)?));
            }
            Write::GrowDisk { id, size_gb, boot: true } => {
                return Ok(("disks/resize2", form!["diskId" => id, "size" => size_gb]));
            }
            Write::Clone { snapshot, .. } => (
                "compute/clone",
                with_optional(form!["name" => call.job.subject()], [("snapshotName", snapshot.clone())]),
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
                let form =
                    form!["diskName" => name, "size" => size_gb, "diskType" => "D", "desc" => OUR_DISK];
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
            // By its address, a repeat could hit a newer card.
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
            Write::Pin { pinned } => {
                (either(*pinned, "compute/pinToStack", "compute/unpinFromStack"), form![])
            }
        };
        Ok((name, [form!["computeId" => self.compute], form].concat()))
    }
}
