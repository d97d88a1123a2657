//! Cluster API's controllers: a MachineDeployment's machines come and go one at a time.

use serde_json::{Value, json};

use super::Release;
use super::node_config::{STARTED_WITH, config_file};
use super::pools::{BROKEN, POOL_LABEL};
use crate::kube::object::{is_deleting, merge, name, remove, set_condition, text};
use crate::kube::{Draft, Progress};

/// Stands for the MachineSets, of which a deployment gets none while it is paused.
const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";

pub fn reconcile(draft: &mut Draft<'_>, release: Release) {
    for deployment in draft.list(release.deployment()) {
        scale(draft, release, deployment);
    }
    for stored in draft.list(release.machine()) {
        let labels = &stored["metadata"]["labels"];
        let pool = pool_of(stored);
        if is_deleting(stored) {
            match draft.task("remove_machine", stored, Some(&pool)) {
                Progress::Running => {}
                Progress::Done => draft.release(release.machine(), stored),
                Progress::Failed(why) => {
                    let mut machine = stored.clone();
                    note_failure(&mut machine, "deleting", "DeleteError", &why);
                    draft.put(release.machine(), machine);
                }
            }
        } else if !is_ready(stored) {
            let progress = match labels[BROKEN] {
                Value::Null => draft.task("add_machine", stored, Some(&pool)),
                _ => Progress::Failed("Error creating machine: template 'missing' not found".to_owned()),
            };
            let mut machine = stored.clone();
            machine["status"]["phase"] =
                if progress == Progress::Done { "Running" } else { "Provisioning" }.into();
            if let Progress::Failed(why) = progress {
                note_failure(&mut machine, "creating", "CreateError", &why);
            }
            draft.put(release.machine(), machine);
        }
    }
}

/// The machine stays, as when Rancher is set to keep those that fail. By default it deletes one, and makes another.
fn note_failure(machine: &mut Value, verb: &str, reason: &str, why: &str) {
    let message = format!(
        "failed {verb} server for machine {} in infrastructure provider: {reason}: {why}",
        name(machine)
    );
    set_condition(machine, "InfrastructureReady", false, reason, &message);
}

/// What a machine's effects are logged on.
pub fn pool_of(machine: &Value) -> Value {
    let (cluster, pool) = (&machine["spec"]["clusterName"], &machine["metadata"]["labels"][POOL_LABEL]);
    json!({"metadata": {"name": format!("{}/{}", text(cluster), text(pool))}})
}

pub fn is_ready(machine: &Value) -> bool {
    machine["status"]["phase"] == "Running"
}

fn scale(draft: &mut Draft<'_>, release: Release, deployment: &Value) {
    let (spec, template) = (&deployment["spec"], &deployment["spec"]["template"]);
    let ours = |machine: &&Value| {
        machine["metadata"]["labels"]["cluster.x-k8s.io/deployment-name"] == name(deployment)
    };
    // Machines that are being deleted no longer count, though their VMs are still there.
    let machines: Vec<&Value> =
        draft.list(release.machine()).filter(ours).filter(|it| !is_deleting(it)).collect();
    let is_current =
        |machine: &&Value| machine["spec"]["infrastructureRef"] == template["spec"]["infrastructureRef"];
    let current = machines.iter().copied().filter(is_current).count();
    let ready = machines.iter().filter(|machine| is_ready(machine)).count();
    let wanted = spec["replicas"].as_u64().unwrap_or(1) as usize;
    let surges = current < wanted && machines.len() == wanted && spec["paused"] != true;
    for machine in &machines {
        update_in_place(draft, release, template, machine, is_current(machine));
    }
    let has_set = spec["paused"] != true || !deployment["metadata"]["annotations"][REVISION].is_null();
    if has_set && (machines.len() < wanted || surges) {
        let suffix = uuid::Uuid::new_v4().simple().to_string();
        let mut machine =
            release.machine().child_of(deployment, &format!("{}-{}", name(deployment), &suffix[..5]));
        merge(&mut machine, template);
        machine["metadata"]["annotations"][STARTED_WITH] = config_file(template).into();
        machine["metadata"]["finalizers"] = json!(["machine.cluster.x-k8s.io/finalizer"]);
        draft.put(release.machine(), machine);
    } else if machines.len() > wanted {
        // An old machine stays until its replacement is ready.
        let replacing = machines.len() == wanted + 1 && current < machines.len();
        let spare = |it: &&&Value| !replacing || !is_current(it) && (ready > wanted || !is_ready(it));
        let victim = machines.iter().filter(spare).min_by_key(|it| (is_current(it), is_ready(it)));
        victim.into_iter().for_each(|machine| draft.delete(release.machine(), name(machine)));
    }
    let count = |count: usize| Some(count).filter(|count| *count > 0);
    let up_to_date = if release == Release::V2_15 { "upToDateReplicas" } else { "updatedReplicas" };
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"], "phase": "Running",
        "replicas": count(machines.len()), up_to_date: count(current),
        "readyReplicas": count(ready), "availableReplicas": count(ready),
    });
    let mut patch = json!({"status": status});
    if has_set {
        patch["metadata"]["annotations"][REVISION] = "1".into();
    }
    draft.patch(release.deployment(), deployment, patch);
}

/// Annotations and the drain's limit change with no rollout. Cluster API 1.10 leaves out the machines that it replaces.
fn update_in_place(
    draft: &mut Draft<'_>,
    release: Release,
    template: &Value,
    stored: &Value,
    is_current: bool,
) {
    let mut machine = stored.clone();
    if is_current || release == Release::V2_15 {
        let mut annotations = template["metadata"]["annotations"].clone();
        annotations[STARTED_WITH] = text(&stored["metadata"]["annotations"][STARTED_WITH]).into();
        machine["metadata"]["annotations"] = annotations;
        for field in ["deletion", "nodeDrainTimeout"] {
            remove(&mut machine["spec"], field);
            merge(&mut machine["spec"], &json!({field: template["spec"][field]}));
        }
    }
    let reason = if is_current { "UpToDate" } else { "NotUpToDate" };
    if release == Release::V2_15 {
        set_condition(&mut machine, "UpToDate", is_current, reason, "");
    } else {
        let mut newer = json!({"status": machine["status"]["v1beta2"]});
        set_condition(&mut newer, "UpToDate", is_current, reason, "");
        machine["status"]["v1beta2"] = newer["status"].take();
    }
    draft.put(release.machine(), machine);
}
