//! Which VMs of a target are meant: `lab,node=pve1,label=team=web`.

use std::str::FromStr;

use vmjobs::http::Client;
use vmjobs_schemas::{
    Power, TargetName,
    api::{VmList, VmView},
};

use crate::{exit::Failure, output};

pub const HELP: &str = "TARGET, then any of node=NAME, label=NAME, label=NAME=VALUE, power=running|stopped|paused \
                        and template=true, with commas between";

#[derive(Clone, Debug)]
pub struct Selector {
    pub text: String,
    pub target: TargetName,
    node: Option<String>,
    labels: Vec<String>,
    power: Option<Power>,
    /// Templates are selected alone or not at all, since most actions make no sense for them.
    templates: bool,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut terms = text.split(',').map(str::trim);
        let first = terms.next().unwrap_or_default();
        let target = first.strip_prefix("target=").unwrap_or(first).parse();
        let target = target.map_err(|_| "it must start with a target's name, as in lab,node=pve1")?;
        let mut selector =
            Self { text: text.into(), target, node: None, labels: Vec::new(), power: None, templates: false };
        // A term that was ignored would select more VMs than were meant.
        for term in terms {
            match term.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
                Some((name, "")) => return Err(format!("`{name}` has no value")),
                Some(("node", node)) if selector.node.is_none() => selector.node = Some(node.into()),
                Some(("label", label)) => selector.labels.push(label.into()),
                Some(("power", power @ ("running" | "stopped" | "paused"))) if selector.power.is_none() => {
                    selector.power = power.parse().ok();
                }
                Some(("template", "true")) => selector.templates = true,
                _ => return Err(format!("`{term}` is not known, or is given twice; expected {HELP}")),
            }
        }
        Ok(selector)
    }
}

impl Selector {
    /// Each label that it asks for, with its value unless any will do.
    pub fn labels(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.labels
            .iter()
            .map(|term| term.split_once('=').map_or((&**term, None), |(name, it)| (name, Some(it))))
    }

    pub async fn find(&self, api: &Client) -> Result<Vec<VmView>, Failure> {
        let labels = self.labels.iter().map(|label| ("label", Some(label.clone())));
        let query: Vec<_> = labels.chain([("node", self.node.clone())]).collect();
        let listed = api.get(&["targets", &self.target, "vms"], &query).await;
        let VmList { vms, .. } = listed.map_err(|error| Failure::from(error).about(&self.target))?;

        let is_template = |vm: &VmView| vm.resource.details.get("template").is_some_and(|flag| flag == true);
        let (found, others): (Vec<_>, Vec<_>) = vms
            .into_iter()
            .filter(|vm| self.power.is_none() || vm.resource.power == self.power)
            .partition(|vm| is_template(vm) == self.templates);
        if !self.templates && !others.is_empty() {
            output::note(format_args!(
                "left out {}; see template=true",
                output::count(others.len(), "template")
            ));
        }
        Ok(found)
    }
}

/// How a job names it.
pub fn subject(found: &VmView) -> &str {
    found.vm.as_deref().or(found.pool.as_deref()).unwrap_or(&found.resource.id)
}
