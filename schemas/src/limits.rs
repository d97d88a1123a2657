//! The limits that a job is held to.

use serde_json::Value;

use crate::Problem;

/// The size of a job, as JSON.
pub const JOB_BYTES: usize = 1 << 20;
/// The size of `metadata`, as JSON. Every event of the job repeats it.
pub const METADATA_BYTES: usize = 16 << 10;
/// How deep maps and lists may nest.
pub const DEPTH: usize = 32;
/// The number of keys in `after`, and of jobs in `guard.snapshots`.
pub const DEPENDENCIES: usize = 100;
/// The size of a file of jobs.
pub const FILE_BYTES: usize = 256 << 20;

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
