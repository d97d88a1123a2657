//! Which parts of a job are secret.

use serde_json::Map;

use super::Job;
use crate::{Patch, Sensitive, Spec};

impl Job {
    /// The job with `(hidden)` in place of each secret. `None` if it has no secret.
    pub fn redacted(&self) -> Option<Self> {
        let spec = self.spec.as_ref().and_then(without_secrets);
        (spec.is_some() || self.params.password.is_some()).then(|| {
            let mut job = self.clone();
            job.spec = spec.or(job.spec);
            job.params.password = job.params.password.map(|_| Sensitive::HIDDEN.into());
            job
        })
    }
}

/// `None` if it has no secret.
pub(super) fn without_secrets(spec: &Spec) -> Option<Spec> {
    let Spec::Vm(whole) = spec else { return None };
    let mut spec = whole.clone();
    if let Patch::Value(cloud_init) = &mut spec.cloud_init {
        hide(&mut cloud_init.password);
        hide(&mut cloud_init.user_data);
    }
    if let Some(gce) = &mut spec.gce {
        gce.metadata.values_mut().for_each(hide);
        for entries in gce.partner_metadata.values_mut().filter(|entries| entries.value().is_some()) {
            *entries = Map::from_iter([(Sensitive::HIDDEN.into(), true.into())]).into();
        }
    }
    spec.images_mut().for_each(|(_, image)| *image = Sensitive::hidden_in_url(image));
    (spec != *whole).then_some(Spec::Vm(spec))
}

fn hide(secret: &mut Patch<Sensitive>) {
    if let Patch::Value(secret) = secret {
        *secret = Sensitive::HIDDEN.into();
    }
}
