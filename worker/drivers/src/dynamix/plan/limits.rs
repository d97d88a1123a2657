//! A spec's values in the platform's units, held to its limits.

use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Map, Value, json};
use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::dynamix::{DynamixSpec, MAX_DATA_DISKS, Network},
};

use crate::dynamix::{state::BOOT, unverified};

/// Each label takes a call or two of its own.
const MAX_LABEL_CHANGES: usize = 256;

pub fn block(spec: &VmSpec) -> &DynamixSpec {
    static EMPTY: LazyLock<DynamixSpec> = LazyLock::new(DynamixSpec::default);
    spec.dynamix.as_ref().unwrap_or(&EMPTY)
}

/// The value that a field is to have, with null as its default. `None` leaves it alone.
pub fn or_default<T: Clone + Default>(field: &Patch<T>) -> Option<T> {
    (!field.is_absent()).then(|| field.value().cloned().unwrap_or_default())
}

pub fn cpus(spec: &VmSpec, now: Option<u32>) -> Result<Option<u32>, Failure> {
    match spec.cpu.field(|cpu| &cpu.cores) {
        Patch::Absent => Ok(now),
        Patch::Value(cores) if *cores <= 128 || Some(*cores) == now => Ok(Some(*cores)),
        _ => Err(Failure::invalid("cpu.cores", "must be between 1 and 128")),
    }
}

pub fn ram_mb(spec: &VmSpec, now: Option<u64>) -> Result<Option<u64>, Failure> {
    match spec.memory.map(|size| size.whole_mib()) {
        Patch::Absent => Ok(now),
        Patch::Value(Some(ram)) if ram.is_multiple_of(128) || Some(ram) == now => Ok(Some(ram)),
        _ => Err(Failure::invalid("memory", "must be a multiple of 128MiB")),
    }
}

pub fn disk_gb(spec: &VmSpec, name: &str) -> Result<Option<u64>, Failure> {
    let size = spec.disks.get(name).and_then(|disk| disk.value()?.size);
    let not_whole = || Failure::invalid(format_args!("disks.{name}.size"), "must be a whole number of GiB");
    size.map(|size| size.whole_gib().ok_or_else(not_whole)).transpose()
}

/// The image of the boot disk.
pub fn image_id(spec: &VmSpec) -> Result<Option<u64>, Failure> {
    let of_disk = spec.disks.get(BOOT).and_then(|disk| disk.value()?.image.as_ref());
    if of_disk.is_some() && spec.image.is_some() && of_disk != spec.image.as_ref() {
        return Err(Failure::invalid("disks.boot.image", "contradicts `image`"));
    }
    numeric("image", spec.image.as_ref().or(of_disk))
}

pub fn numeric(path: &str, image: Option<&String>) -> Result<Option<u64>, Failure> {
    image
        .map(|id| id.parse().map_err(|_| Failure::invalid(path, "expected the numeric id of an image")))
        .transpose()
}

pub fn require_few_disks(count: usize) -> Result<(), Failure> {
    let too_many = || {
        Failure::invalid(
            "disks",
            format_args!("a compute has at most {MAX_DATA_DISKS} data disks, `dynamix.extra_disks` included"),
        )
    };
    (count <= MAX_DATA_DISKS).then_some(()).ok_or_else(too_many)
}

pub fn require_few_label_changes(count: usize) -> Result<(), Failure> {
    let too_many =
        || Failure::invalid("labels", format_args!("one job may change at most {MAX_LABEL_CHANGES}"));
    (count <= MAX_LABEL_CHANGES).then_some(()).ok_or_else(too_many)
}

/// The wanted networks in the order to attach them: lowest weight first, and 0 last.
pub fn networks(spec: &VmSpec) -> Option<Vec<Network>> {
    let mut networks = or_default(&block(spec).networks)?;
    networks.sort_by_key(|network| network.weight.unwrap_or(0).wrapping_sub(1));
    Some(networks)
}

/// The options that need a stop: each one's path in the spec, its wire name and its value.
pub fn hardware_options(spec: &VmSpec) -> Vec<(&'static str, &'static str, Value)> {
    fn value<T: Clone + Default + Serialize>(field: &Patch<T>) -> Option<Value> {
        or_default(field).map(|value| json!(value))
    }
    let block = block(spec);
    let options = [
        ("dynamix.numa_affinity", unverified::NUMA_AFFINITY, value(&block.numa_affinity)),
        ("dynamix.cpu_pin", unverified::CPU_PIN, value(&block.cpu_pin)),
        ("dynamix.hp_backed", unverified::HP_BACKED, value(&block.hp_backed)),
        ("dynamix.chipset", unverified::CHIPSET, value(&block.chipset)),
    ];
    options.into_iter().filter_map(|(path, name, value)| Some((path, name, value?))).collect()
}

/// Those of `options` that differ from what the platform shows. One that it does not show is refused,
/// since it could not be read back.
pub fn differing(
    shown: &Map<String, Value>,
    options: Vec<(&str, &str, Value)>,
) -> Result<Map<String, Value>, Failure> {
    let mut differing = Map::new();
    for (path, name, value) in options {
        if *shown.get(name).ok_or_else(|| not_shown(path, name))? != value {
            differing.insert(name.into(), value);
        }
    }
    Ok(differing)
}

pub fn not_shown(path: &str, name: &str) -> Failure {
    Failure::unsupported(
        path,
        format_args!("this platform shows no `{name}`, so it would not honour it; it needs platform 4"),
    )
}

/// The user data that `cloud_init` comes to. The simple fields make a cloud-config in JSON.
pub fn userdata(spec: &VmSpec) -> Option<String> {
    let init = spec.cloud_init.value()?;
    if let Some(raw) = init.user_data.value() {
        return Some(raw.expose().into());
    }
    let (keys, password) = (init.ssh_keys.value(), init.password.value());
    let mut account = Map::new();
    account.extend(keys.map(|keys| ("ssh_authorized_keys".into(), json!(keys))));
    let Some(user) = init.user.value() else {
        account.extend(password.map(|password| ("password".into(), json!(password))));
        return (!account.is_empty()).then(|| Value::from(account).to_string());
    };
    account.extend(password.map(|password| ("plain_text_passwd".into(), json!(password))));
    let fixed = [
        ("name", json!(user)),
        ("lock_passwd", json!(password.is_none())),
        ("sudo", json!("ALL=(ALL) NOPASSWD:ALL")),
    ];
    account.extend(fixed.map(|(name, value)| (name.to_owned(), value)));
    Some(json!({"users": [account]}).to_string())
}
