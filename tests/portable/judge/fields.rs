//! A job does what was asked and nothing else, by the platform's own record.

use serde_json::Value;

use crate::portable::{
    Profile,
    raw::{differences, is_within, leaves, text},
    trial::Run,
};

/// What the spec gives for the field at `path`: a value, or null for it or for a group around it.
pub fn asked<'a>(spec: &'a Value, path: &str) -> Option<&'a Value> {
    spec.as_object()?;
    path.split('.').try_fold(spec, |value, name| if value.is_null() { Some(value) } else { value.get(name) })
}

/// Whether `path` belongs to a disk or NIC that the job adds, and which so comes with its defaults.
pub fn is_in_new_device(run: &Run<'_>, path: &str) -> bool {
    // A platform's block repeats the device, as in `gce.disks.data.auto_delete`.
    let mut names = path.split('.').skip_while(|name| !["disks", "nics"].contains(name));
    let (Some(group), Some(name)) = (names.next(), names.next()) else { return false };
    run.job["spec"][group][name].is_object() && !run.before.has(&format!("{group}.{name}"))
}

pub fn what_was_asked_is_there(run: &Run<'_>, profile: &Profile) {
    const RULE: &str = "what a job asked for is there";
    let (before, after, spec) = (&run.before, &run.after, &run.job["spec"]);
    // An image leaves a different trace on each platform, and `power` has its own rules.
    for (path, wanted) in leaves(spec).iter().filter(|(path, _)| !["image", "power"].contains(&path.as_str()))
    {
        let held = after.facts.get(path);
        run.require(held == Some(wanted), RULE, format!("{path} is {held:?}"));
    }
    for (path, held) in &after.facts {
        run.require(asked(spec, path) != Some(&Value::Null), RULE, format!("{path} is still {held}"));
    }
    let snapshot = run.job["params"]["snapshot"].as_str();
    let done = match run.action() {
        "delete" => !after.exists,
        "create" | "clone" | "ensure" => {
            after.exists
                && spec["power"]
                    .as_str()
                    .is_none_or(|power| after.power.is_some_and(|it| it.to_string() == power))
        }
        "snapshot" => {
            let prefix = snapshot.unwrap_or(text(&run.job["params"]["prefix"]));
            after.snapshots.difference(&before.snapshots).filter(|name| name.starts_with(prefix)).count() == 1
        }
        "delete_snapshot" => snapshot.is_none_or(|name| !after.snapshots.contains(name)),
        "rebuild" => {
            differences(&before.facts, &after.facts).keys().any(|path| is_within(path, &boot_volume(profile)))
        }
        "migrate" => after.node != before.node,
        "reboot" | "reset" => run.interruptions > 0,
        _ => true,
    };
    run.require(done, RULE, format!("the platform shows no `{}`", run.action()));
}

pub fn the_rest_is_the_same(run: &Run<'_>, profile: &Profile) {
    for (path, (from, to)) in differences(&run.before.facts, &run.after.facts) {
        let is_meant = match run.action() {
            "rollback" => true,
            "rebuild" if is_within(&path, &boot_volume(profile)) => true,
            _ => asked(&run.job["spec"], &path).is_some() || is_in_new_device(run, &path),
        };
        run.require(
            is_meant,
            "what a job did not name is the same",
            format!("{path} went from {from} to {to}"),
        );
    }
}

fn boot_volume(profile: &Profile) -> String {
    format!("disks.{}.raw.volume", profile.boot_disk)
}
