//! The configuration values in a create or an update: checked, allowed, and spelled as they are stored.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Call, read::HIDDEN};
use crate::proxmox::{
    Release,
    error::{ApiError, Result, die},
    model::{
        access::Caller,
        cluster::Cluster,
        config::Section,
        devices::{Drive, Nic, bridge_path},
        formats,
        keys::{self, family},
        property::{self, Fields, UNKNOWN},
        storage,
    },
};

const CGROUP_V2_MAX_WEIGHT: u64 = 10_000;

/// Checks the call's parameters, which are configuration keys and `controls`, and returns the former.
pub fn requested(call: &Call, controls: &Fields) -> Result<Section> {
    call.params
        .allow_with(|name| property::kind_in(controls, name).or_else(|| Some(keys::describe(name)?.kind)))?;
    let mut cluster = call.sim.cluster();
    let values = call.params.0.iter().filter(|(name, _)| property::kind_in(controls, name).is_none());
    values.map(|(key, value)| Ok((key.clone(), normalise(&mut cluster, key, value)?))).collect()
}

fn normalise(cluster: &mut Cluster, key: &str, value: &str) -> Result<String> {
    Ok(match family(key) {
        "description" => value.to_owned(),
        _ if value.contains(['\n', '\r']) => {
            return Err(ApiError::parameter(key, "property contains a line feed"));
        }
        "sshkeys" if !formats::are_ssh_keys(&percent_decode_str(value).decode_utf8_lossy()) => {
            die!("SSH public key validation error")
        }
        "cpuunits" if cluster.release >= Release::V7 => {
            value.parse().unwrap_or(u64::MAX).min(CGROUP_V2_MAX_WEIGHT).to_string()
        }
        "vmgenid" if value == "1" => cluster.dice.uuid(),
        "tags" => {
            let tags: BTreeSet<_> = property::list(value).map(str::to_lowercase).collect();
            Vec::from_iter(tags).join(";")
        }
        "net" => {
            let mut nic = Nic::read(value);
            nic.mac.get_or_insert_with(|| cluster.dice.mac());
            nic.to_string()
        }
        bus if keys::is_drive(key) => {
            let drive = Drive::normalised(bus, value);
            match drive.option("import-from") {
                Some(_) if cluster.release == Release::V6 => {
                    return Err(ApiError::parameter(
                        key,
                        format_args!("invalid format - format error\n{key}.import-from: {UNKNOWN}\n"),
                    ));
                }
                Some(_) if drive.requested_bytes() != Some(0) => {
                    let problem =
                        "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>";
                    return Err(ApiError::parameter(key, problem));
                }
                _ if drive
                    .option("mbps")
                    .and(drive.option("mbps_rd").or(drive.option("mbps_wr")))
                    .is_some() =>
                {
                    return Err(ApiError::parameter(key, "unable to parse drive options"));
                }
                _ if drive.file.contains(":iso/") && !drive.is_cdrom() => {
                    return Err(ApiError::parameter(
                        key,
                        "explicit 'media=cdrom' is required for iso images",
                    ));
                }
                _ => drive.to_string(),
            }
        }
        _ => value.to_owned(),
    })
}

/// Checks that the caller may set `key` to `value`, or remove it when it holds `value`.
pub fn authorise(call: &Call, id: u32, key: &str, value: Option<&str>) -> Result {
    let caller = &call.caller;
    let privileges = keys::describe(key).map(|key| key.privileges).unwrap_or_default();
    let raw_device =
        |value: &str| value != "socket" && !value.contains("spice") && !value.contains("mapping=");
    match family(key) {
        _ if caller.is_root() => Ok(()),
        _ if privileges.is_empty() => die!("only root can set '{key}' config"),
        "serial" | "usb" | "hostpci" if value.is_some_and(raw_device) => {
            die!("only root can modify '{key}' config for real devices")
        }
        "startup" => caller.require("/", &["Sys.Modify"]).and(caller.require_on_vm(id, privileges)),
        _ if keys::is_drive(key) && value.is_some_and(|value| Drive::read(value).is_cdrom()) => {
            caller.require_on_vm(id, &["VM.Config.CDROM"])
        }
        _ => caller.require_on_vm(id, privileges),
    }
}

/// Like [`authorise`] for each value, and for the storages, images and bridges that they use.
pub fn authorise_all(call: &Call, id: u32, values: &Section) -> Result {
    for (key, value) in values {
        authorise(call, id, key, Some(value))?;
        if keys::is_drive(key) {
            authorise_drive(call, key, &Drive::read(value))?;
        }
    }
    authorise_bridges(call, values)
}

/// Checks that the caller may change a VM's tags from `old` to `new`. A pool that it has yet to join does not count.
pub fn authorise_tags(
    cluster: &Cluster,
    caller: &Caller,
    id: u32,
    old: Option<&str>,
    new: Option<&str>,
) -> Result {
    let [old, new] = [old, new].map(|tags| BTreeSet::from_iter(property::list(tags.unwrap_or_default())));
    for tag in old.symmetric_difference(&new) {
        caller.require_on_vm(id, &["VM.Config.Options"])?;
        if cluster.registered_tags.contains(*tag) && !caller.may("/", &["Sys.Modify"]) {
            let message = format_args!("Permission check failed (/, Sys.Modify for modifying tag '{tag}')");
            return Err(ApiError::new(403, message));
        }
    }
    Ok(())
}

pub fn authorise_bridges(call: &Call, values: &Section) -> Result {
    let nics =
        values.iter().filter(|(key, _)| family(key) == "net" && call.sim.options.release >= Release::V8);
    nics.filter_map(|(_, value)| Nic::read(value).options.remove("bridge"))
        .try_for_each(|bridge| call.caller.require(&bridge_path(&bridge), &["SDN.Use"]))
}

fn authorise_drive(call: &Call, slot: &str, drive: &Drive) -> Result {
    let source = drive.option("import-from");
    if !call.caller.is_root()
        && (drive.file.starts_with('/') || source.is_some_and(|source| source.starts_with('/')))
    {
        die!("Only root can pass arbitrary filesystem paths.");
    }
    if drive.file == "cdrom" {
        call.caller.require("/", &["Sys.Console"])?;
    }
    let Some(storage) = drive.storage() else { return Ok(()) };
    if drive.requested_bytes().is_some() || drive.file.ends_with(":cloudinit") {
        call.caller.require_space(storage)?;
    }
    call.sim.cluster().storages.kind(storage)?;
    if let Some(source) = source.filter(|source| !matches!(storage::content_of(source), "images" | "import"))
    {
        let kind = storage::content_of(source);
        let problem = format_args!("{source} has wrong type '{kind}' - needs to be 'images' or 'import'");
        return Err(ApiError::parameter(slot, problem));
    }
    match source.map(|source| (storage::owner(source), storage::storage_of(source))) {
        Some((Some(owner), _)) => call.caller.require_on_vm(owner, &["VM.Clone"]),
        Some((None, storage)) => call
            .caller
            .require(&format!("/storage/{storage}"), &["Datastore.AllocateSpace", "Datastore.Audit"]),
        None => Ok(()),
    }
}

/// The values, fit for an effect.
pub fn detail(values: &Section) -> Value {
    let shown = values
        .iter()
        .map(|(key, value)| (key.as_str(), if key == "cipassword" { HIDDEN } else { value.as_str() }));
    shown.collect()
}
