//! Paths of resources, from `projects/` on. Google's own links name another host and a version.

use vmjobs_schemas::{Problem, spec::gce::is_resource_name};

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

    pub fn zonal(&self, rest: &str) -> String {
        format!("projects/{}/zones/{}/{rest}", self.project, self.zone)
    }

    pub fn global(&self, rest: &str) -> String {
        format!("projects/{}/global/{rest}", self.project)
    }

    pub fn instance(&self, name: &str) -> String {
        self.zonal(&format!("instances/{name}"))
    }

    pub fn disk(&self, name: &str) -> String {
        self.zonal(&format!("disks/{name}"))
    }

    pub fn image(&self, given: &str) -> String {
        self.resolve(given, self.global("images/"))
    }

    pub fn network(&self, given: &str) -> String {
        self.resolve(given, self.global("networks/"))
    }

    pub fn subnetwork(&self, given: &str) -> String {
        let region = self.zone.rsplit_once('-').map_or("", |(region, _)| region);
        self.resolve(given, format!("projects/{}/regions/{region}/subnetworks/", self.project))
    }

    /// A name within `collection`, or a partial or full URL.
    fn resolve(&self, given: &str, collection: String) -> String {
        match given.split('/').next() {
            _ if given.contains("projects/") => path_of(given).into(),
            Some("global" | "regions") if given.contains('/') => format!("projects/{}/{given}", self.project),
            _ => collection + given,
        }
    }
}

pub fn path_of(url: &str) -> &str {
    &url[url.find("projects/").unwrap_or_default()..]
}

pub fn name_of(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}

/// The bare name if `resolve` would lead back from it, and else the path.
pub fn shortest(url: &str, resolve: impl Fn(&str) -> String) -> String {
    if resolve(name_of(url)) == path_of(url) { name_of(url) } else { path_of(url) }.into()
}
