//! The paths of the target's resources, and of those that a job names.

use vmjobs_schemas::{Problem, spec::gce::is_resource_name};

use super::model::Link;

/// Google takes a project's number and answers with its id, so a path with the number never equals Google's.
pub const BY_ID: &str = "give the project's id, not its number";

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
        if is_number(project) {
            return Err(Problem::at("project", BY_ID));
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

    pub fn resource_policy(&self, given: &str) -> Link {
        self.resolve(given, self.regional(&self.project, "resourcePolicies/"))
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

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A job's text can spell any path, and only an image's or a network's is read on its word.
pub fn is_image(link: &Link) -> bool {
    match link.split('/').collect::<Vec<_>>()[..] {
        ["projects", _, "global", "images", name] | ["projects", _, "global", "images", "family", name] => {
            is_resource_name(name)
        }
        _ => false,
    }
}

pub fn is_network(link: &Link) -> bool {
    match link.split('/').collect::<Vec<_>>()[..] {
        ["projects", _, "global", "networks", name] | ["projects", _, "regions", _, "subnetworks", name] => {
            is_resource_name(name)
        }
        _ => false,
    }
}
