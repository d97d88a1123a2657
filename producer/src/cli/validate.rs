use std::path::PathBuf;

use vmjobs_plumbing::job_files;

use crate::{
    exit::{Exit, Failure},
    output,
};

#[derive(clap::Args)]
pub struct Options {
    /// YAML, JSON or JSON Lines; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<Exit, Failure> {
    let jobs = job_files::read(&options.files).map_err(Failure::bad_input)?;
    output::answer(format_args!("valid: {}", output::count(jobs.all.len(), "job")))?;
    Ok(Exit::Success)
}
