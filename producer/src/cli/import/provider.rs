//! What the import needs to know of a Terraform provider.

use vmjobs_schemas::api::VmView;

use super::attributes::{Attributes, Draft};

/// How to read one provider's resources.
pub struct Provider {
    pub types: &'static [&'static str],
    /// A resource's VMs or pools.
    pub split: fn(Attributes) -> Vec<Subject>,
    /// Fills the draft in. The VM is as it is now.
    pub convert: fn(&mut Attributes, &mut Draft, &VmView),
    /// Attributes that are secret, whether or not the provider marks them. Here and below, a path has no positions.
    pub secrets: &'static [&'static str],
    /// Those that nobody sets, since the provider fills them in.
    pub computed: &'static [&'static str],
    /// The defaults other than false, zero and empty, as text, of attributes that are not converted.
    pub defaults: &'static [(&'static str, &'static str)],
}

/// One VM or pool, as Terraform knows it.
pub struct Subject {
    /// Its id or its name, as the target has it.
    pub spelling: String,
    /// What else must match, so that a namesake on another installation is not taken for it.
    pub name: Option<String>,
    pub uid: Option<String>,
    pub attributes: Attributes,
}

impl Subject {
    pub fn is(&self, vm: &VmView) -> bool {
        let agrees = |ours: &Option<String>, theirs: &Option<String>| {
            ours.is_none() || theirs.is_none() || ours == theirs
        };
        agrees(&self.name, &vm.resource.name) && agrees(&self.uid, &vm.resource.uid)
    }
}
