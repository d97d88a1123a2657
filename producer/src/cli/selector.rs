//! Finding the VMs that a selector means.

use vmjobs::http::Client;
use vmjobs_schemas::{Selector, api::VmView};

use crate::{exit::Failure, output};

pub async fn find(selector: &Selector, api: &Client) -> Result<Vec<VmView>, Failure> {
    let listed =
        api.vms(&selector.target, &[]).await.map_err(|error| Failure::from(error).about(&selector.target))?;
    let (found, others): (Vec<_>, Vec<_>) = listed
        .vms
        .into_iter()
        .filter(|vm| selector.matches(&vm.resource, &vm.labels))
        .partition(|vm| vm.resource.is_template() == selector.templates);
    if !selector.templates && !others.is_empty() {
        output::note(format_args!("left out {}; see template=true", output::count(others.len(), "template")));
    }
    Ok(found)
}

/// How a job names it.
pub fn subject(found: &VmView) -> &str {
    found.vm.as_deref().or(found.pool.as_deref()).unwrap_or(&found.resource.id)
}
