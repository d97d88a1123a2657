use vmjobs_schemas::{event_schema, job_schema};

use crate::{
    exit::{Exit, Failure},
    output,
};

#[derive(clap::Args)]
pub struct Options {
    /// Print the schema of an event instead
    #[arg(long)]
    event: bool,
}

pub fn run(options: &Options) -> Result<Exit, Failure> {
    let schema = if options.event { event_schema() } else { job_schema() };
    output::answer(format_args!("{schema:#}"))?;
    Ok(Exit::Success)
}
