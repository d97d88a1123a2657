//! The limits that a job is held to.

use serde_json::Value;

use crate::Problem;

/// The size of a job, as JSON.
pub const JOB_BYTES: usize = 1 << 20;
/// The size at which a job is refused. It allows for what a job gains after its sender has measured it: a key, a
/// guard, and the spelling of [`Job::to_json`](crate::Job::to_json).
const WIRE_BYTES: usize = JOB_BYTES + (64 << 10);
/// How many values a job holds, maps and lists included.
pub const VALUES: usize = 10_000;
/// The size of `metadata`, as JSON. Every event of the job repeats it.
pub const METADATA_BYTES: usize = 16 << 10;
/// How deep maps and lists may nest.
pub const DEPTH: usize = 32;
/// The number of keys in `after`, and of jobs in `guard.snapshots`.
pub const DEPENDENCIES: usize = 100;
/// The rules of one VM's firewall, and the `allowed_addresses` of one NIC.
pub const FIREWALL_RULES: usize = 100;
/// The size of a file of jobs.
pub const FILE_BYTES: usize = 256 << 20;
/// How much all the aliases of a YAML file add to it. A name or a scalar counts as one, and a map or a list as two.
pub const ALIAS_EXPANSION: usize = 1_000_000;

/// About how many bytes of memory some JSON takes once it is parsed, where a small value takes far more than its text.
pub fn footprint(json: &[u8]) -> usize {
    json.len() + 256 * count_values(json)
}

/// Refuses the JSON of a job that is too large, without parsing it.
pub(crate) fn check_size(json: &[u8]) -> Result<(), Problem> {
    if json.len() > WIRE_BYTES {
        Err(Problem::new("the job is larger than 1 MiB"))
    } else if json.len() > VALUES && count_values(json) > VALUES {
        Err(Problem::new("the job holds more than 10,000 values"))
    } else {
        Ok(())
    }
}

/// Each value but the outermost follows a comma, or is the first in its map or list.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut has_opened, mut rest) = (1, false, json);
    while let [byte, after @ ..] = rest {
        rest = if *byte == b'"' { after_string(after) } else { after };
        if !byte.is_ascii_whitespace() {
            count += usize::from(*byte == b',' || has_opened && !matches!(byte, b'}' | b']'));
            has_opened = matches!(byte, b'{' | b'[');
        }
    }
    count
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    loop {
        rest = match rest {
            [] => return rest,
            [b'"', after @ ..] => return after,
            [b'\\', _, after @ ..] | [_, after @ ..] => after,
        };
    }
}

/// Refuses a value whose maps and lists nest more than `left` deep.
pub(crate) fn check_depth(value: &Value, left: usize) -> Result<(), Problem> {
    match value {
        Value::Array(_) | Value::Object(_) if left == 0 => {
            Err(Problem::new(format_args!("maps and lists nest more than {} deep", DEPTH)))
        }
        Value::Array(items) => items.iter().try_for_each(|item| check_depth(item, left - 1)),
        Value::Object(fields) => fields.values().try_for_each(|field| check_depth(field, left - 1)),
        _ => Ok(()),
    }
}
