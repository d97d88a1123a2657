//! What a target's settings add to the running of a job.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use async_trait::async_trait;
use vmjobs_schemas::{Job, Spec};

use crate::{
    Overcommit,
    tenancy::{NO_TENANCY, Tenancy},
};

/// By default a target has no owners, and no way to its guests.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    /// Whose its VMs are.
    pub tenancy: &'a Tenancy,
    /// Without one, a job that verifies by `tcp` or `http` is refused.
    pub prober: Option<&'a dyn Prober>,
    /// Names for images.
    pub images: &'a BTreeMap<String, String>,
    /// Without one, a VM is refused only what no node can give it.
    pub overcommit: Option<Overcommit>,
    /// Whether the dry run is a [comparison](crate::compare).
    pub only_compares: bool,
}

impl Rules<'_> {
    /// The job as it is to be [run](crate::run_under): with its owner's label, and the images that its names stand for.
    pub fn prepared(&self, job: Job) -> Job {
        let mut job = self.tenancy.labelled(job);
        if let Some(Spec::Vm(spec)) = &mut job.spec {
            let resolve =
                |image: &mut String| _ = self.images.get(image).inspect(|named| image.clone_from(named));
            spec.images_mut().for_each(|(_, image)| resolve(image));
            spec.media_mut().for_each(|(_, image)| resolve(image));
        }
        job
    }
}

impl Default for Rules<'_> {
    fn default() -> Self {
        static NO_IMAGES: BTreeMap<String, String> = BTreeMap::new();
        Self {
            tenancy: &NO_TENANCY,
            prober: None,
            images: &NO_IMAGES,
            overcommit: None,
            only_compares: false,
        }
    }
}

/// Connects to guests. It gives only yes or no, so that nothing which a guest says can reach a result.
#[async_trait]
pub trait Prober: Send + Sync {
    /// Whether it may connect there. A guest can report any address.
    fn may_reach(&self, address: IpAddr) -> bool;

    /// Whether a connection is taken within a few seconds and, with `path`, a GET of that is answered with a 2xx.
    async fn answers(&self, address: SocketAddr, path: Option<&str>) -> bool;
}
