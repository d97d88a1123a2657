//! When two replies say the same. What is left to chance, or to a node's load, need only be of the same type.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// Fields whose values no two servers share.
#[rustfmt::skip]
const VARIABLE: &[&str] = &[
    "repoid", "ctime", "ticket", "CSRFPreventionToken", "cap", "pid", "pstart", "starttime", "endtime", "snaptime", "uptime",
    "cpu", "mem", "disk", "size", "used", "avail", "used_fraction", "netin", "netout", "diskread", "diskwrite",
];
/// Fields that the simulator leaves out. The driver needs none of them.
#[rustfmt::skip]
const LEFT_OUT: &[&str] = &[
    "netin", "netout", "diskread", "diskwrite",
    "ssl_fingerprint", "ctime", "formats", "statistics", "memhost", "nics",
    "blockstat", "running-qemu", "running-machine", "pressurecpufull", "pressurecpusome", "pressureiofull",
    "pressureiosome", "pressurememoryfull", "pressurememorysome", "maxdisk", "address", "netmask", "cidr", "autostart",
    "families", "method", "method6", "priority", "bridge_fd", "bridge_ports", "bridge_stp",
];
/// The first of these that a row has tells it from the others, which come in any order.
const IDENTITIES: [&str; 9] =
    ["key", "upid", "id", "name", "volid", "storage", "iface", "poolid", "ip-address"];

static RANDOM: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        "(?i:BC:24:11(:[0-9A-F]{2}){3})",
        "fe80::[0-9a-f:]+",
        "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        "^[0-9a-f]{40}$",
        "(:[0-9A-F]{8}){3}",
        "^creation-qemu=.*",
        // Perl goes through the keys of one request in any order, and numbers volumes and `unusedN` as it goes.
        r"^unused\d+$",
        r"vm-170-disk-\d+",
        // The time in a backup's name.
        r"\d{4}_\d\d_\d\d-[\d_]{8}",
    ];
    Regex::new(&parts.join("|")).unwrap()
});

/// How `ours` differs from `theirs`, if it does.
pub fn difference(ours: &Value, theirs: &Value) -> Option<String> {
    compare("", &normalised(ours), &normalised(theirs)).err()
}

/// A simulated task logs less, but nothing that the real one did not, and ends on the same line.
pub fn difference_of_logs(ours: &Value, theirs: &Value) -> Option<String> {
    let lines = |log: &Value| {
        Vec::from_iter(log["data"].as_array().into_iter().flatten().map(|line| normalised(&line["t"])))
    };
    let (ours, theirs) = (lines(ours), lines(theirs));
    let mut rest = theirs.iter();
    let agrees = ours.last() == theirs.last() && ours.iter().all(|line| rest.any(|theirs| theirs == line));
    (!agrees).then(|| format!("logs {ours:?}, and not {theirs:?}"))
}

fn normalised(value: &Value) -> Value {
    match value {
        Value::String(text) => RANDOM.replace_all(text, "*").into(),
        Value::Array(rows) => {
            let mut rows: Vec<_> = rows.iter().map(normalised).collect();
            rows.sort_by_cached_key(|row| {
                let identity = IDENTITIES.iter().find_map(|name| row.get(name));
                (identity.map(Value::to_string), row["value"].to_string())
            });
            rows.into()
        }
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| match value.as_str().filter(|_| name == "content")
            {
                Some(list) => {
                    (name.clone(), Value::from_iter(std::collections::BTreeSet::from_iter(list.split(','))))
                }
                None => (name.clone(), normalised(value)),
            };
            fields.iter().map(field).collect()
        }
        other => other.clone(),
    }
}

fn compare(path: &str, ours: &Value, theirs: &Value) -> Result<(), String> {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            // A VM's is the size of its boot disk.
            let is_node = ours.get("type").is_some_and(|kind| kind == "node");
            let names = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
            names.into_iter().try_for_each(|name| match (ours.get(name), theirs.get(name)) {
                (None, _) if LEFT_OUT.contains(&name.as_str()) => Ok(()),
                (Some(_), Some(_)) if is_node && name == "maxdisk" => Ok(()),
                (Some(ours), Some(theirs)) if is_variable(name, ours, theirs) => Ok(()),
                (ours, theirs) => compare(
                    &format!("{path}.{name}"),
                    ours.unwrap_or(&Value::Null),
                    theirs.unwrap_or(&Value::Null),
                ),
            })
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).try_for_each(|(ours, theirs)| compare(&format!("{path}[]"), ours, theirs))
        }
        _ if ours == theirs => Ok(()),
        _ => Err(format!("{path} is {ours}, and not {theirs}")),
    }
}

/// A configuration's `cpu` is text, and counts.
fn is_variable(name: &str, ours: &Value, theirs: &Value) -> bool {
    let is_alike = std::mem::discriminant(ours) == std::mem::discriminant(theirs);
    VARIABLE.contains(&name) && is_alike && !(name == "cpu" && ours.is_string())
}
