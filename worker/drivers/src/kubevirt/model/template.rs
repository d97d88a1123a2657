//! What one boot is made of: the spec of a VirtualMachine's template, and of its instance.

use serde_json::Value;
use vmjobs_schemas::{Size, spec::kubevirt::Binding};

use super::{
    meta::{Named, Opaque, Quantity, Reference, Texts, find, size_of},
    record::record,
};

record! {
    pub struct InstanceSpec {
        domain: Domain,
        networks: Vec<Network>,
        volumes: Vec<Volume>,
        node_selector: Texts as "nodeSelector",
        /// How long after a request to shut down KubeVirt cuts the power.
        grace_period: Option<u64> as "terminationGracePeriodSeconds",
    }

    pub struct Domain {
        cpu: Cpu,
        memory: Memory,
        resources: Resources,
        devices: Devices,
        firmware: Firmware,
        features: Features,
    }

    pub struct Firmware {
        uuid: String,
        bootloader: Bootloader,
    }

    pub struct Bootloader {
        bios: Option<Opaque>,
        efi: Option<Efi>,
    }

    pub struct Efi {
        /// On unless it is switched off.
        secure_boot: Option<bool> as "secureBoot",
        /// Whether its variables outlive a boot.
        persistent: Option<bool>,
    }

    pub struct Features {
        smm: Option<Feature>,
    }

    /// On unless it is switched off.
    pub struct Feature {
        enabled: Option<bool>,
    }

    pub struct Tpm {
        enabled: Option<bool>,
        /// Whether its keys outlive a boot.
        persistent: Option<bool>,
    }

    pub struct Cpu {
        sockets: Option<u32>,
        cores: Option<u32>,
        threads: Option<u32>,
        max_sockets: Option<u32> as "maxSockets",
        model: Option<String>,
        dedicated: Option<bool> as "dedicatedCpuPlacement",
    }

    pub struct Memory {
        guest: Option<Quantity>,
        max_guest: Option<Quantity> as "maxGuest",
    }

    pub struct Resources {
        requests: Amounts,
        limits: Amounts,
    }

    pub struct Amounts {
        cpu: Option<Quantity>,
        memory: Option<Quantity>,
        storage: Option<Quantity>,
    }

    pub struct Devices {
        disks: Vec<DiskDevice>,
        interfaces: Vec<Interface>,
        autoattach_pod_interface: Option<bool> as "autoattachPodInterface",
        tpm: Option<Tpm>,
    }

    /// How the guest sees the volume of the same name.
    pub struct DiskDevice {
        name: String,
        boot_order: Option<u32> as "bootOrder",
        disk: Option<DiskTarget>,
        cdrom: Option<Opaque>,
    }

    pub struct DiskTarget {
        bus: String,
    }

    pub struct Volume {
        name: String,
        data_volume: Option<Reference> as "dataVolume",
        claim: Option<ClaimReference> as "persistentVolumeClaim",
        no_cloud: Option<CloudInitSource> as "cloudInitNoCloud",
        config_drive: Option<CloudInitSource> as "cloudInitConfigDrive",
        /// Windows' answer file.
        sysprep: Option<Opaque>,
        memory_dump: Option<Opaque> as "memoryDump",
        ephemeral: Overlay,
    }

    /// A disk whose writes are thrown away, over a claim that is only read.
    pub struct Overlay {
        base: Option<ClaimReference> as "persistentVolumeClaim",
    }

    pub struct ClaimReference {
        name: String as "claimName",
    }

    pub struct CloudInitSource {
        user_data: String as "userData",
        user_data_base64: String as "userDataBase64",
        user_data_secret: Option<Reference> as "secretRef",
        network_data: String as "networkData",
        network_data_base64: String as "networkDataBase64",
        network_data_secret: Option<Reference> as "networkDataSecretRef",
    }

    /// How the guest sees the network of the same name. It has exactly one of the bindings.
    pub struct Interface {
        name: String,
        /// `absent` asks for it to be unplugged.
        state: String,
        model: Option<String>,
        mac: Option<String> as "macAddress",
        pci_address: Option<String> as "pciAddress",
        boot_order: Option<u32> as "bootOrder",
        /// A job replaces these whole.
        ports: Option<Value>,
        bridge: Option<Opaque>,
        masquerade: Option<Opaque>,
        sriov: Option<Opaque>,
        plugin: Option<Opaque> as "binding",
        passt_binding: Option<Opaque> as "passtBinding",
        passt: Option<Opaque>,
        slirp: Option<Opaque>,
        macvtap: Option<Opaque>,
    }

    pub struct Network {
        name: String,
        pod: Option<Opaque>,
        multus: Option<Multus>,
    }

    pub struct Multus {
        network_name: String as "networkName",
    }
}

impl InstanceSpec {
    /// What the guest gets: `memory.guest`, or failing that the request, or the limit.
    pub fn guest_memory(&self) -> Option<Size> {
        let Domain { memory, resources, .. } = &self.domain;
        [&memory.guest, &resources.requests.memory, &resources.limits.memory].into_iter().find_map(size_of)
    }

    pub fn cloud_init_volume(&self) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.cloud_init().is_some())
    }

    /// Whether each boot gets a NIC on the pod network that is not listed here.
    pub fn has_implicit_nic(&self) -> bool {
        let devices = &self.domain.devices;
        devices.interfaces.is_empty() && devices.autoattach_pod_interface != Some(false)
    }

    /// The Multus NICs, which are all that can be plugged into a running guest, or moved.
    pub fn pluggable_nics(&self) -> impl Iterator<Item = &Network> {
        let is_wanted =
            |name| find(&self.domain.devices.interfaces, name).is_some_and(|it| it.state != "absent");
        self.networks.iter().filter(move |network| network.multus.is_some() && is_wanted(&network.name))
    }

    pub fn claim_names(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(Volume::claim_name)
    }

    /// The claims that it cannot boot without.
    pub fn claims_in_use(&self) -> impl Iterator<Item = &str> {
        let bases = self.volumes.iter().filter_map(|volume| volume.ephemeral.base.as_ref());
        self.claim_names().chain(bases.map(|claim| claim.name.as_str()))
    }
}

impl Volume {
    /// The name of the claim behind it, which its DataVolume shares.
    pub fn claim_name(&self) -> Option<&str> {
        let data_volume = self.data_volume.as_ref().map(|volume| volume.name.as_str());
        data_volume.or(self.claim.as_ref().map(|claim| claim.name.as_str()))
    }

    pub fn cloud_init(&self) -> Option<&CloudInitSource> {
        self.no_cloud.as_ref().or(self.config_drive.as_ref())
    }

    /// A config drive stays one.
    pub fn set_cloud_init(&mut self, source: Option<CloudInitSource>) {
        *if self.config_drive.is_some() { &mut self.config_drive } else { &mut self.no_cloud } = source;
    }
}

impl Interface {
    /// `None` is one that jobs cannot set.
    pub fn binding(&self) -> Option<Binding> {
        let bindings = [
            (Binding::Bridge, &self.bridge),
            (Binding::Masquerade, &self.masquerade),
            (Binding::Sriov, &self.sriov),
        ];
        bindings.into_iter().find_map(|(binding, group)| group.as_ref().map(|_| binding))
    }

    pub fn bind(&mut self, binding: Binding) {
        let group = |own| (binding == own).then(Opaque::new);
        (self.bridge, self.masquerade) = (group(Binding::Bridge), group(Binding::Masquerade));
        self.sriov = group(Binding::Sriov);
        (self.plugin, self.passt_binding, self.passt, self.slirp, self.macvtap) = Default::default();
    }

    /// Its MAC address as a spec spells it.
    pub fn mac_address(&self) -> Option<String> {
        self.mac.as_ref().map(|mac| mac.to_lowercase().replace('-', ":")).filter(|mac| mac.len() == 17)
    }
}

macro_rules! named {
    ($($type:ty),+) => {$(
        impl Named for $type {
            fn name(&self) -> &str {
                &self.name
            }
        }
    )+};
}
named!(DiskDevice, Volume, Interface, Network);
