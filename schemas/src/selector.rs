//! Which VMs of a target are meant: `lab,node=pve1,label=team=web`.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde_json::Value;
use serde_with::DeserializeFromStr;
use wildmatch::WildMatch;

use crate::{Guard, Job, Power, Problem, Resource, TargetName};

/// These mean something in other tools' selectors, and nothing here.
const OPERATORS: [char; 5] = ['=', '~', '!', '"', '\''];

/// A target, and the terms that its VMs must all fit.
#[derive(Clone, Debug, DeserializeFromStr)]
pub struct Selector {
    text: String,
    /// The target.
    pub target: TargetName,
    name: Option<WildMatch>,
    node: Option<String>,
    power: Option<Power>,
    labels: Vec<Label>,
    /// Templates are selected alone or not at all, since most actions make no sense for them.
    pub templates: bool,
}

#[derive(Clone, Debug)]
struct Label {
    name: String,
    /// `None` is any.
    value: Option<String>,
    is_wanted: bool,
}

impl Selector {
    /// The syntax, for a command's help.
    pub const HELP: &str = "TARGET, then any of name=PATTERN, node=NAME, label=NAME, label=NAME=VALUE, label!=NAME, \
                            label!=NAME=VALUE, power=running|stopped|paused and template=true, with commas between";

    /// Whether a VM or pool fits every term, leaving aside whether it is a template.
    pub fn matches(&self, resource: &Resource, labels: &BTreeMap<String, String>) -> bool {
        let fits = |label: &Label| {
            let has = |found| label.value.as_ref().is_none_or(|value| value == found);
            labels.get(&label.name).is_some_and(has) == label.is_wanted
        };
        self.name
            .as_ref()
            .is_none_or(|pattern| resource.name.as_deref().is_some_and(|name| pattern.matches(name)))
            && (self.node.is_none() || resource.node == self.node)
            && (self.power.is_none() || resource.power == self.power)
            && self.labels.iter().all(fits)
    }

    /// What its labels may be when one of `jobs` runs: as selected, or as any of those leaves them.
    pub fn guard(&self, jobs: &[Job]) -> Guard {
        let specs: Vec<_> = jobs.iter().map(|job| job.spec_or_empty().to_value()).collect();
        let mut guard = Guard::default();
        for Label { name, value, is_wanted } in self.labels.iter().cloned() {
            // On a pool, `labels: null` removes them all.
            let set = specs.iter().filter_map(|spec| spec.get("labels")).filter_map(|labels| match labels {
                Value::Null => Some(None),
                labels => labels.get(&name).map(|value| value.as_str().map(String::from)),
            });
            let set: Vec<_> = set.collect();
            match (is_wanted, value) {
                (true, None) if !set.contains(&None) => _ = guard.labels.entry(name).or_default(),
                (false, Some(value)) if !set.contains(&Some(value.clone())) => {
                    guard.not_labels.entry(name).or_default().push(value);
                }
                (true, value @ Some(_)) | (false, value @ None) => {
                    guard.labels.insert(name, [vec![value], set].concat());
                }
                _ => {}
            }
        }
        guard
    }
}

impl FromStr for Selector {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let mut terms = text.split(',').map(str::trim);
        let first = terms.next().unwrap_or_default();
        let target = first.strip_prefix("target=").unwrap_or(first).parse();
        let target =
            target.map_err(|_| Problem::new("it must start with a target's name, as in lab,node=pve1"))?;
        let mut selector = Self {
            text: text.into(),
            target,
            name: None,
            node: None,
            power: None,
            labels: Vec::new(),
            templates: false,
        };
        // A term that was ignored or misread would select other VMs than were meant.
        for term in terms {
            let refuse =
                |why: &str| Err(Problem::new(format_args!("`{term}` {why}; expected {}", Self::HELP)));
            match term.split_once('=').map(|(name, value)| (name.replace(' ', ""), value.trim())) {
                Some((name, "")) => return Err(Problem::new(format_args!("`{name}` has no value"))),
                Some((name, value)) => match (name.as_str(), value) {
                    (_, value) if value.starts_with(OPERATORS) => {
                        return refuse("is mistyped");
                    }
                    ("name", pattern) if selector.name.is_none() => {
                        selector.name = Some(WildMatch::new(pattern))
                    }
                    ("node", node) if selector.node.is_none() => selector.node = Some(node.into()),
                    ("label" | "label!", label) => match Label::read(label, name == "label") {
                        Some(label) => selector.labels.push(label),
                        None => return refuse("is mistyped"),
                    },
                    ("power", "running" | "stopped" | "paused") if selector.power.is_none() => {
                        selector.power = value.parse().ok();
                    }
                    ("template", "true") => selector.templates = true,
                    _ => return refuse("is not known, or is given twice"),
                },
                None => return refuse("is not known"),
            }
        }
        Ok(selector)
    }
}

impl Label {
    /// `None` for `team!=web`, `team==web` and `team=w*`. Taken as they stand, they would fit no VM, or with `!` all.
    fn read(text: &str, is_wanted: bool) -> Option<Self> {
        let (name, value) =
            text.split_once('=').map_or((text, None), |(name, value)| (name.trim(), Some(value.trim())));
        let is_plain = |it: &str| !it.is_empty() && !it.starts_with(OPERATORS) && !it.contains(['*', '?']);
        // A name with a space, or a value with `=` behind one, is two terms that lack their comma.
        let has_term = |value: &str| value.split_once(' ').is_some_and(|(_, rest)| rest.contains('='));
        let is_mistyped = !is_plain(name)
            || name.ends_with(OPERATORS)
            || name.contains(char::is_whitespace)
            || value.is_some_and(|value| !is_plain(value) || has_term(value));
        (!is_mistyped).then(|| Self { name: name.into(), value: value.map(String::from), is_wanted })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vm_must_fit_every_term_also_when_its_job_runs() {
        let resource = Resource { name: Some("web-12".into()), ..Resource::default() };
        let labels = BTreeMap::from([("team".to_owned(), "web".to_owned())]);
        for (terms, fits) in [
            ("name=web-*", true),
            ("name=web-?", false),
            ("name=web", false),
            ("label!=frozen, label != team = db, label=team", true),
            ("label!=team", false),
            ("label!=team=web", false),
            ("label=team=db", false),
        ] {
            let selector: Selector = format!("lab,{terms}").parse().unwrap();
            assert_eq!(selector.matches(&resource, &labels), fits, "{terms}");
            let unmatched =
                selector.guard(&[]).unmatched_label(|name| labels.get(name).map(String::as_str)).is_some();
            assert_eq!(unmatched, !fits && terms.starts_with("label"), "{terms}");
        }
    }

    #[test]
    fn a_mistyped_term_is_refused() {
        let terms = [
            "label=team!=web",
            "label!=team==web",
            "label==team",
            "label!=team=w*",
            "label=!team",
            "label!=team=\"web\"",
            "label!=team=~web",
            "label!=team=w?",
            "label!=team=",
            "label!=team=web label!=frozen",
            "label!=frozen power=running",
            "name!=a",
        ];
        for term in terms.into_iter().chain([
            "name=~web",
            "name='web'",
            "labels=a",
            "web-1",
            "name=a,name=b",
            "name=",
            "",
        ]) {
            assert!(format!("lab,{term}").parse::<Selector>().is_err(), "{term}");
        }
    }
}
