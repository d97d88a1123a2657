//! `diff`: where VMs differ from their files.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, stream};
use serde_json::json;
use vmjobs::{Job, render};
use vmjobs_schemas::{Selector, api::Comparison};

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
    selector,
    service::Service,
    source::Source,
};

/// A target's default `max_concurrent`. Workers keep to the real one.
pub const READS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// Also print the VMs of this target, or this selector, that the files lack
    #[arg(long, value_name = "TARGET")]
    unlisted: Vec<Selector>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(options: &Options, service: &Service) -> Result<Exit, Failure> {
    let (api, all) = (service.api()?, options.source.read(service, false).await?.all);
    let (jobs, others): (Vec<_>, Vec<_>) = all.into_iter().partition(Job::describes_its_vm);
    if jobs.is_empty() {
        return Err(Failure::bad_input([
            "the files hold no `update`, `ensure`, `create` or `clone` to compare",
        ]));
    }
    let compare = async |job| (job, api.post_repeatedly::<Comparison>(&["compare"], job).await);
    let mut answers = stream::iter(&jobs).map(compare).buffered(READS_AT_ONCE);
    let (mut listed, mut differing, mut uncompared) = (HashSet::new(), HashSet::new(), BTreeSet::new());
    while let Some((job, answer)) = answers.next().await {
        let name = format!("{}/{}", job.target, job.subject());
        let mut found = answer.map_err(|error| Failure::from(error).about(&name))?;
        let id = found.resource.as_ref().map_or(job.subject(), |resource| &resource.id);
        listed.insert((job.target.clone(), id.to_owned()));
        uncompared.extend(std::mem::take(&mut found.uncompared));
        if found.error.is_some() || !found.changes.is_empty() {
            let line = json!({"target": job.target, "vm": job.subject(), "exists": found.resource.is_some(), "changes": found.changes, "error": found.error});
            options.format.one(&line, |_| describe(&name, &found))?;
            differing.insert(name);
        }
    }
    let mut unlisted = 0;
    for selector in &options.unlisted {
        for vm in selector::find(selector, &api).await? {
            let (target, subject) = (&selector.target, selector::subject(&vm));
            if ![subject, &vm.resource.id]
                .iter()
                .any(|name| listed.contains(&(target.clone(), (*name).to_owned())))
            {
                let line = json!({"target": target, "vm": subject, "unlisted": true});
                options
                    .format
                    .one(&line, |_| render::printable(&format!("{target}/{subject}  is in no file")))?;
                unlisted += 1;
            }
        }
    }
    uncompared.extend(others.iter().map(|job| format!("each `{}`", job.action)));
    if !uncompared.is_empty() {
        output::note(render::printable(&format!("not compared: {}", Vec::from_iter(uncompared).join(", "))));
    }
    let rest = if options.unlisted.is_empty() { String::new() } else { format!("; {unlisted} in no file") };
    output::note(format_args!("{} of {} differ{rest}", differing.len(), output::count(listed.len(), "VM")));
    Ok(if differing.len() + unlisted == 0 { Exit::Success } else { Exit::JobDidNotSucceed })
}

fn describe(name: &str, Comparison { resource, changes, error, .. }: &Comparison) -> String {
    let lines: Vec<_> = match (error, resource) {
        (Some(error), _) => vec![format!("{name}  {error}")],
        (None, None) => vec![format!("{name}  does not exist, and would be made")],
        (None, Some(_)) => {
            let fields = changes
                .iter()
                .map(|change| format!("  {}  {}", change.path, render::before_and_after(change)));
            [name.into()].into_iter().chain(fields).collect()
        }
    };
    lines.iter().map(|line| render::printable(line)).collect::<Vec<_>>().join("\n")
}
