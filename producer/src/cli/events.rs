use std::num::NonZeroUsize;

use futures::{StreamExt, TryStreamExt};
use vmjobs::{Notice, Status, render};
use vmjobs_schemas::TargetName;

use crate::{
    exit::{Exit, Failure},
    output,
    service::Service,
};

#[derive(clap::Args)]
pub struct Options {
    /// Only this target and its jobs
    #[arg(long, value_name = "NAME")]
    target: Option<TargetName>,
    /// Only the results of jobs
    #[arg(long)]
    results: bool,
    /// Exit after this many events
    #[arg(long, value_name = "N")]
    count: Option<NonZeroUsize>,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(options: &Options, service: &Service) -> Result<Exit, Failure> {
    let mut notices = if service.is_http() {
        let statuses = if options.results { Status::FINAL } else { &[] };
        let statuses = statuses.iter().map(|status| ("status", status.to_string()));
        let target = options.target.iter().map(|target| ("target", target.to_string()));
        let filters: Vec<_> = statuses.chain(target).collect();
        service.api()?.subscribe(&filters).await?.map_err(Failure::from).boxed_local()
    } else {
        let client = service.connect(|builder| builder).await?;
        let notices = client.subscribe(options.patterns()).await?;
        // The subscription has a connection of its own.
        client.close().await;
        notices.map_err(Failure::from).boxed_local()
    };
    output::note("listening for events");

    let mut printed = 0;
    while options.count.is_none_or(|count| printed < count.get())
        && let Some(notice) = notices.try_next().await?
    {
        match notice {
            // The broker's routing keys name no owner.
            Notice::Event(event)
                if !service.is_http()
                    && service.owner.is_some()
                    && event.owner() != service.owner.as_ref() => {}
            Notice::Event(event) => {
                output::answer(if options.json { output::json(&event) } else { render::event(&event) })?;
                printed += 1;
            }
            _ => output::note("reconnected; events may have been missed"),
        }
    }
    Ok(Exit::Success)
}

impl Options {
    fn patterns(&self) -> Vec<String> {
        let target = self.target.as_deref();
        match (self.results, target) {
            (true, _) => {
                Status::FINAL.iter().map(|status| format!("job.{status}.{}", target.unwrap_or("*"))).collect()
            }
            (false, Some(target)) => vec![format!("job.*.{target}"), format!("target.*.{target}")],
            (false, None) => vec!["#".into()],
        }
    }
}
