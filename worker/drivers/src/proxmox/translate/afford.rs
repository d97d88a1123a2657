//! Refusing a plan that would run out of room or of rights, perhaps after its job has made or stopped a VM.

use std::collections::BTreeMap;

use vmjobs_engine::Plan;
use vmjobs_schemas::{Code, Failure, Size};

use crate::proxmox::model::{Seen, Step};

pub fn check(plan: &Plan<Step>, seen: &Seen) -> Result<(), Failure> {
    let mut taken = BTreeMap::<String, u64>::new();
    for planned in &plan.steps {
        let (write, summary) = (&planned.step.write, &planned.summary);
        let is_lacking = |choice: &&[&str]| {
            seen.privileges.as_ref().is_some_and(|held| !choice.iter().any(|name| held.contains(*name)))
        };
        if let Some(choice) = write.privileges().into_iter().find(is_lacking) {
            let message = format!("`{summary}` needs {}, which the credential lacks", choice.join(" or "));
            return Err(Failure::new(Code::PermissionDenied, message));
        }
        for (name, bytes) in write.allocations(seen) {
            let Some(space) = seen.storages.get(&name).map(|storage| storage.space) else { continue };
            let total = taken.entry(name.clone()).or_default();
            *total = total.saturating_add(bytes);
            if !space.holds(*total) {
                let [needed, free] =
                    [*total, space.free.unwrap_or(0)].map(|bytes| Size::from_mib(bytes >> 20));
                let why = match space.free {
                    Some(0) => "is full".to_owned(),
                    _ => format!("has {free} left, and {needed} is needed"),
                };
                return Err(Failure::new(
                    Code::NoCapacity,
                    format_args!("`{summary}`: storage {name} {why}"),
                ));
            }
        }
    }
    Ok(())
}
