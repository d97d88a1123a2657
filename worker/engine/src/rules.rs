//! What a target's settings add to the running of a job.

use std::net::{IpAddr, SocketAddr};

use async_trait::async_trait;

use crate::tenancy::{NO_TENANCY, Tenancy};

/// By default a target has no owners, and no way to its guests.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    /// Whose its VMs are.
    pub tenancy: &'a Tenancy,
    /// Without one, a job that verifies by `tcp` or `http` is refused.
    pub prober: Option<&'a dyn Prober>,
}

impl Default for Rules<'_> {
    fn default() -> Self {
        Self { tenancy: &NO_TENANCY, prober: None }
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
