//! Cluster API's controllers: a MachineDeployment's machines come and go one at a time.

use serde_json::{Value, json};

use super::Release;
use super::pools::{BROKEN, POOL_LABEL};
use crate::kube::object::{is_deleting, merge, name, set_condition, text};
use crate::kube::{Draft, Progress};

pub fn reconcile(draft: &mut Draft<'_>, release: Release) {
    for deployment in draft.list(release.deployment()) {
        scale(draft, release, deployment);
    }
    for stored in draft.list(release.machine()) {
        let labels = &stored["metadata"]["labels"];
        let pool = format!("{}/{}", text(&stored["spec"]["clusterName"]), text(&labels[POOL_LABEL]));
        let pool = json!({"metadata": {"name": pool}});
        if is_deleting(stored) {
            if draft.task("remove_machine", stored, Some(&pool)) == Progress::Done {
                draft.release(release.machine(), stored);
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
                set_condition(&mut machine, "InfrastructureReady", false, "CreateError", &why);
            }
            draft.put(release.machine(), machine);
        }
    }
}

fn is_ready(machine: &Value) -> bool {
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
    if machines.len() < wanted || surges {
        let suffix = uuid::Uuid::new_v4().simple().to_string();
        let mut machine =
            release.machine().child_of(deployment, &format!("{}-{}", name(deployment), &suffix[..5]));
        merge(&mut machine, template);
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
    draft.patch(release.deployment(), deployment, json!({"status": status}));
}
