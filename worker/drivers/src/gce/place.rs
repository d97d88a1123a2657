//! The paths of the target's resources, and of those that a job names.

use vmjobs_schemas::{Problem, spec::gce::is_resource_name};

use super::model::Link;

/// The target's project and zone.
pub struct Place {
    pub project: String,
    pub zone: String,
}

impl Place {
    pub fn new(project: &str, zone: &str) -> Result<Self, Problem> {
        if project.is_empty()
            || !project.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte))
        {
            return Err(Problem::at("project", "expected a project's id"));
        }
        if !is_resource_name(zone) || zone.matches('-').count() < 2 {
            return Err(Problem::at("zone", "expected a zone such as europe-west4-a"));
        }
        Ok(Self { project: project.into(), zone: zone.into() })
    }

    pub fn project(&self) -> String {
        format!("projects/{}", self.project)
    }

    pub fn zonal(&self, rest: &str) -> String {
        format!("projects/{}/zones/{}/{rest}", self.project, self.zone)
    }

    pub fn global(&self, rest: &str) -> String {
        format!("projects/{}/global/{rest}", self.project)
    }

    pub fn instance(&self, name: &str) -> Link {
        self.zonal(&format!("instances/{name}")).into()
    }

    pub fn machine_type(&self, name: &str) -> Link {
        self.zonal(&format!("machineTypes/{name}")).into()
    }

    pub fn disk(&self, name: &str) -> Link {
        self.zonal(&format!("disks/{name}")).into()
    }

    /// Whether the disk is in this zone and project, and so not regional.
    pub fn has_disk(&self, disk: &Link) -> bool {
        *disk == self.disk(disk.name())
    }

    pub fn disk_type(&self, name: &str) -> Link {
        self.zonal(&format!("diskTypes/{name}")).into()
    }

    pub fn image(&self, given: &str) -> Link {
        self.resolve(given, self.global("images/"))
    }

    pub fn network(&self, given: &str) -> Link {
        self.resolve(given, self.global("networks/"))
    }

    pub fn subnetwork(&self, given: &str) -> Link {
        self.resolve(given, self.regional(&self.project, "subnetworks/"))
    }

    /// A path in the zone's region. The project may be the host of a shared network.
    pub fn regional(&self, project: &str, rest: &str) -> String {
        let region = self.zone.rsplit_once('-').map_or("", |(region, _)| region);
        format!("projects/{project}/regions/{region}/{rest}")
    }

    /// A name within `collection`, or a partial or full URL.
    fn resolve(&self, given: &str, collection: String) -> Link {
        Link::from(match given.split('/').next() {
            _ if given.contains("projects/") => given.into(),
            Some("global" | "regions") if given.contains('/') => format!("projects/{}/{given}", self.project),
            _ => collection + given,
        })
    }
}

/// A job's text can spell any path, and only an image's is read on its word.
pub fn is_image(link: &Link) -> bool {
    match link.split('/').collect::<Vec<_>>()[..] {
        ["projects", _, "global", "images", name] | ["projects", _, "global", "images", "family", name] => {
            is_resource_name(name)
        }
        _ => false,
    }
}
