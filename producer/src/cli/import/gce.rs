//! hashicorp/terraform-provider-google, and its beta twin.

use serde_json::{Value, json};
use vmjobs_schemas::api::VmView;

use super::{
    attributes::{Attributes, Draft},
    provider::{Provider, Subject},
};

pub const PROVIDER: Provider = Provider {
    types: &[
        "google_compute_instance",
        "google_compute_instance_from_template",
        "google_compute_instance_from_machine_image",
    ],
    split,
    convert,
    secrets: &[
        "metadata",
        "metadata_startup_script",
        "partner_metadata",
        "boot_disk.disk_encryption_key_raw",
        "attached_disk.disk_encryption_key_raw",
    ],
    computed: &[
        "id",
        "project",
        "zone",
        "self_link",
        "cpu_platform",
        "creation_timestamp",
        "current_status",
        "effective_labels",
        "terraform_labels",
        "label_fingerprint",
        "metadata_fingerprint",
        "tags_fingerprint",
        "boot_disk.device_name",
        "boot_disk.guest_os_features",
        "boot_disk.initialize_params.architecture",
        "boot_disk.disk_encryption_key_sha256",
        "attached_disk.disk_encryption_key_sha256",
        "scratch_disk.device_name",
        "network_interface.subnetwork_project",
        "network_interface.ipv6_access_type",
        "network_interface.ipv6_address",
        "network_interface.internal_ipv6_prefix_length",
        "network_interface.ipv6_access_config.name",
        "network_interface.ipv6_access_config.external_ipv6",
        "network_interface.ipv6_access_config.external_ipv6_prefix_length",
        "confidential_instance_config.enable_confidential_compute",
    ],
    defaults: &[
        ("boot_disk.mode", "READ_WRITE"),
        ("attached_disk.mode", "READ_WRITE"),
        ("scratch_disk.size", "375"),
        ("network_interface.ipv6_access_config.network_tier", "PREMIUM"),
        ("deletion_policy", "DELETE"),
    ],
};

fn split(mut attributes: Attributes) -> Vec<Subject> {
    vec![Subject {
        spelling: attributes.text("name").unwrap_or_default(),
        name: None,
        uid: attributes.text("instance_id"),
        attributes,
    }]
}

fn convert(from: &mut Attributes, spec: &mut Draft, vm: &VmView) {
    spec.set("description", from.given("description"));
    spec.set("labels", from.given("labels"));
    spec.leave_out("power", from.take("desired_status"));
    spec.set("autostart", from.take("scheduling.automatic_restart"));
    spec.set("gce.machine_type", from.text("machine_type").map(name_in));
    let alike = [
        "min_cpu_platform",
        "tags",
        "deletion_protection",
        "can_ip_forward",
        "hostname",
        "resource_policies",
        "service_account.email",
        "service_account.scopes",
        "scheduling.on_host_maintenance",
        "scheduling.provisioning_model",
        "scheduling.preemptible",
        "scheduling.instance_termination_action",
        "scheduling.min_node_cpus",
        "scheduling.maintenance_interval",
        "advanced_machine_features.enable_nested_virtualization",
        "advanced_machine_features.enable_uefi_networking",
        "advanced_machine_features.threads_per_core",
        "advanced_machine_features.visible_core_count",
        "advanced_machine_features.turbo_mode",
        "advanced_machine_features.performance_monitoring_unit",
    ];
    alike.iter().for_each(|field| spec.set(&format!("gce.{field}"), from.given(field)));
    spec.set("gce.scheduling.max_run_duration", from.measure("scheduling.max_run_duration.seconds", "s"));
    for option in ["enable_secure_boot", "enable_vtpm", "enable_integrity_monitoring"] {
        spec.set(
            &format!("gce.shielded_vm_config.{option}"),
            from.take(&format!("shielded_instance_config.{option}")),
        );
    }
    spec.set("gce.reservation_affinity.consume_reservation_type", from.given("reservation_affinity.type"));
    for field in ["key", "values"] {
        spec.set(
            &format!("gce.reservation_affinity.{field}"),
            from.given(&format!("reservation_affinity.specific_reservation.{field}")),
        );
    }
    let is_confidential = from.given("confidential_instance_config.enable_confidential_compute") == true;
    let kind = from.text("confidential_instance_config.confidential_instance_type");
    spec.set("gce.confidential_instance_type", kind.or(is_confidential.then(|| "SEV".into())));
    let cards = from
        .list("guest_accelerator", &["type", "count"])
        .into_iter()
        .filter(|card| !card["count"].is_null());
    let card = |card: Value| json!({"accelerator_type": card["type"].as_str().map(name_in), "accelerator_count": card["count"]});
    spec.set("gce.guest_accelerators", Vec::from_iter(cards.map(card)));
    spec.set("gce.scratch_disks", from.list("scratch_disk", &["interface"]));
    disks(from, spec);
    nics(from, spec, vm);
}

fn disks(from: &mut Attributes, spec: &mut Draft) {
    spec.set("image", from.given("boot_disk.initialize_params.image"));
    spec.set("disks.boot.size", from.measure("boot_disk.initialize_params.size", "GiB"));
    spec.set("disks.boot.storage", from.text("boot_disk.initialize_params.type").map(name_in));
    spec.set("gce.disks.boot.auto_delete", from.take("boot_disk.auto_delete"));
    let attached = from.blocks("attached_disk").into_iter();
    let attached: Vec<_> =
        attached.filter_map(|disk| Some((from.text(&format!("{disk}.device_name"))?, disk))).collect();
    for (device, disk) in attached.into_iter().chain([("boot".into(), "boot_disk".into())]) {
        spec.set(&format!("gce.disks.{device}.source"), from.text(&format!("{disk}.source")).map(name_in));
        spec.set(
            &format!("gce.disks.{device}.kms_key_name"),
            from.given(&format!("{disk}.kms_key_self_link")),
        );
    }
}

fn nics(from: &mut Attributes, spec: &mut Draft, vm: &VmView) {
    for (number, nic) in from.blocks("network_interface").iter().enumerate() {
        let name = from.text(&format!("{nic}.name")).unwrap_or_else(|| format!("nic{number}"));
        let own = |field: &str| format!("gce.nics.{name}.{field}");
        let path = |link: String| link.find("projects/").map_or(link.clone(), |start| link[start..].into());
        spec.set(&format!("nics.{name}.network"), from.text(&format!("{nic}.network")).map(path));
        spec.set(&format!("nics.{name}.model"), from.given(&format!("{nic}.nic_type")));
        spec.set(&own("subnetwork"), from.text(&format!("{nic}.subnetwork")).map(path));
        spec.set(&own("network_ip"), from.given(&format!("{nic}.network_ip")));
        spec.set(&own("stack_type"), from.given(&format!("{nic}.stack_type")));
        spec.set(
            &own("external_ipv6"),
            from.blocks(&format!("{nic}.ipv6_access_config")).first().map(|_| true),
        );
        spec.set(
            &own("alias_ip_ranges"),
            from.list(&format!("{nic}.alias_ip_range"), &["ip_cidr_range", "subnetwork_range_name"]),
        );
        if let Some(mut external) =
            from.list(&format!("{nic}.access_config"), &["nat_ip", "network_tier"]).pop()
        {
            // The provider notes an ephemeral address too, which no job can ask for.
            let is_reserved = vm
                .state
                .as_ref()
                .is_some_and(|state| state["gce"]["nics"][&name]["access_config"]["nat_ip"].is_string());
            external.as_object_mut().filter(|_| !is_reserved).map(|fields| fields.remove("nat_ip"));
            spec.set(&own("access_config"), external);
        }
    }
}

/// The last part of a link.
fn name_in(link: impl AsRef<str>) -> String {
    link.as_ref().rsplit('/').next().unwrap_or_default().into()
}
