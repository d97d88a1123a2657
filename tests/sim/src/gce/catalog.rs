//! What Google offers: machine types, CPU platforms, images and networks.

use serde_json::{Value, json};

use super::error::{Answer, Error, require};

const SERIES: [&str; 4] = ["n1", "n2", "n2d", "e2"];
const PREDEFINED_CPUS: [u64; 6] = [1, 2, 4, 8, 16, 32];
const GIB: u64 = 1024;

/// Family and newest image, in their project.
const IMAGES: [(&str, &str, &str); 2] = [
    ("debian-cloud", "debian-12", "debian-12-bookworm-v20261110"),
    ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64", "ubuntu-2404-noble-amd64-v20261105"),
];
pub(super) const IMAGE_SIZE_GB: u64 = 10;
/// Each network has one subnetwork, of the same name.
pub(super) const NETWORKS: [&str; 3] = ["default", "backend", "storage"];

pub(super) struct MachineType {
    pub name: String,
    pub series: &'static str,
    pub cpus: u64,
    pub memory_mb: u64,
}

fn predefined() -> impl Iterator<Item = MachineType> {
    let sized = SERIES.into_iter().flat_map(|series| {
        let per_cpu = if series == "n1" { [3840, 6656, 922] } else { [4096, 8192, 1024] };
        ["standard", "highmem", "highcpu"].into_iter().zip(per_cpu).flat_map(move |(class, per_cpu)| {
            let counts = PREDEFINED_CPUS.into_iter().filter(move |cpus| *cpus > 1 || per_cpu == 3840);
            counts.map(move |cpus| MachineType {
                name: format!("{series}-{class}-{cpus}"),
                series,
                cpus,
                memory_mb: cpus * per_cpu,
            })
        })
    });
    let shared_core = [("e2-micro", 1024), ("e2-small", 2048), ("e2-medium", 4096)];
    sized.chain(shared_core.map(|(name, memory_mb)| MachineType {
        name: name.into(),
        series: "e2",
        cpus: 2,
        memory_mb,
    }))
}

/// Looks up a type. A custom one that equals a predefined one takes the predefined name.
pub(super) fn machine_type(name: &str) -> Option<MachineType> {
    let Some((prefix, figures)) = name.split_once("custom-") else {
        return predefined().find(|known| known.name == name);
    };
    let series = if prefix.is_empty() {
        "n1"
    } else {
        SERIES[1..].iter().find(|series| prefix == format!("{series}-"))?
    };
    let (figures, extended) =
        figures.strip_suffix("-ext").map_or((figures, false), |figures| (figures, true));
    let (cpus, memory_mb) = figures.split_once('-')?;
    let (cpus, memory_mb): (u64, u64) = (cpus.parse().ok()?, memory_mb.parse().ok()?);
    let (count_is_offered, least, most, most_extended) = match series {
        "n1" => (cpus == 1 || cpus % 2 == 0 && cpus <= 96, 922, 6656, 624 * GIB),
        "n2" => (cpus % 2 == 0 && cpus <= 32 || cpus % 4 == 0 && cpus <= 128, 512, 8192, 624 * GIB),
        "n2d" => ([2, 4, 8, 16, 32, 48, 64, 80, 96].contains(&cpus), 512, 8192, 768 * GIB),
        _ => (cpus % 2 == 0 && cpus <= 32, 512, 8192, 0),
    };
    if cpus == 0 || !count_is_offered || memory_mb % 256 != 0 {
        return None;
    }
    let limit = if extended { most_extended } else { cpus * most };
    (cpus * least..=limit).contains(&memory_mb).then(|| {
        let whole_cores = |known: &MachineType| known.name.matches('-').count() == 2;
        let twin = predefined()
            .filter(whole_cores)
            .find(|known| (known.series, known.cpus, known.memory_mb) == (series, cpus, memory_mb));
        twin.unwrap_or(MachineType { name: name.into(), series, cpus, memory_mb })
    })
}

pub(super) fn require_platform_suits(platform: Option<&str>, machine: &MachineType) -> Answer<()> {
    let offered: &[&str] = match machine.series {
        "n1" => &["Intel Haswell", "Intel Broadwell", "Intel Skylake"],
        "n2" => &["Intel Cascade Lake", "Intel Ice Lake"],
        "n2d" => &["AMD Rome", "AMD Milan"],
        _ => &[],
    };
    let message = format!("The selected machine type ({}) is not compatible with CPU platform", machine.name);
    require(platform.is_none_or(|platform| offered.contains(&platform)), &message)
}

/// `images.get` and `images.getFromFamily`.
pub(super) fn read_image(path: &str) -> Answer<Value> {
    let link = image(path)?;
    Ok(json!({"kind": "compute#image", "selfLink": link, "diskSizeGb": IMAGE_SIZE_GB.to_string()}))
}

/// Resolves an image or a family to the image itself.
pub(super) fn image(path: &str) -> Answer<String> {
    let resolved = IMAGES.iter().find_map(|(project, family, image)| {
        let name = path.strip_prefix(&format!("projects/{project}/global/images/"))?;
        (name == *image || name == format!("family/{family}"))
            .then(|| format!("projects/{project}/global/images/{image}"))
    });
    resolved.ok_or_else(|| Error::not_found(path))
}
