//! The wire names of platform 4's features, which no source that we could read confirms.
//!
//! A server may ignore a parameter that it does not know, so whatever is written under one of these
//! names is read back. The driver's page lists them; a test keeps the two alike.

/// `dynamix.without_boot_disk`, on create.
pub const WITHOUT_BOOT_DISK: &str = "withoutBootDisk";
/// `dynamix.numa_affinity`, on create, update and get.
pub const NUMA_AFFINITY: &str = "numaAffinity";
/// `dynamix.cpu_pin`, on create, update and get.
pub const CPU_PIN: &str = "cpupin";
/// `dynamix.hp_backed`, on create, update and get.
pub const HP_BACKED: &str = "hpBacked";
/// `dynamix.chipset`, on create, update and get.
pub const CHIPSET: &str = "chipset";
/// `autostart`, on update and get.
pub const AUTO_START: &str = "autoStart";
/// A network's `mtu`, on netAttach and get.
pub const MTU: &str = "mtu";
/// `dynamix.cd`, on get.
pub const CD_IMAGE: &str = "cdImageId";
/// `reboot_required`, on get.
pub const NEED_REBOOT: &str = "needReboot";

/// Every name above.
pub const ALL: [&str; 9] =
    [WITHOUT_BOOT_DISK, NUMA_AFFINITY, CPU_PIN, HP_BACKED, CHIPSET, AUTO_START, MTU, CD_IMAGE, NEED_REBOOT];
