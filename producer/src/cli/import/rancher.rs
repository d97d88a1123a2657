//! rancher/terraform-provider-rancher2. Of a cluster, only the machine pools are ours.

use vmjobs_schemas::api::VmView;

use super::{
    attributes::{Attributes, Draft},
    provider::{Provider, Subject},
};

pub const PROVIDER: Provider = Provider {
    types: &["rancher2_cluster_v2"],
    split,
    convert,
    secrets: &[],
    computed: &[],
    defaults: &[("machine_os", "linux"), ("machine_config.api_version", "rke-machine-config.cattle.io/v1")],
};

fn split(mut cluster: Attributes) -> Vec<Subject> {
    let name = cluster.text("name").unwrap_or_default();
    let pools = cluster.blocks("rke_config.0.machine_pools");
    let pool = |path: String| {
        let mut attributes = cluster.split_off(&path);
        Subject {
            spelling: format!("{name}/{}", attributes.text("name").unwrap_or_default()),
            name: None,
            uid: None,
            attributes,
        }
    };
    pools.into_iter().map(pool).collect()
}

fn convert(from: &mut Attributes, spec: &mut Draft, _: &VmView) {
    // No machines is a number, and a pool that is not drained is not our default.
    ["quantity", "drain_before_delete"].iter().for_each(|field| spec.set(field, from.take(field)));
    let alike = [
        "machine_config.kind",
        "machine_config.name",
        "cloud_credential_secret_name",
        "control_plane_role",
        "etcd_role",
        "worker_role",
        "paused",
        "rolling_update.max_unavailable",
        "rolling_update.max_surge",
        "max_unhealthy",
        "unhealthy_range",
        "machine_labels",
        "labels",
        "annotations",
    ];
    alike.iter().for_each(|field| spec.set(field, from.given(field)));
    for (theirs, ours) in [
        ("node_drain_timeout", "drain_before_delete_timeout"),
        ("node_startup_timeout_seconds", "node_startup_timeout"),
        ("unhealthy_node_timeout_seconds", "unhealthy_node_timeout"),
    ] {
        spec.set(ours, from.measure(theirs, "s"));
    }
    spec.set("taints", from.list("taints", &["key", "value", "effect"]));
}
