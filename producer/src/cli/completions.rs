use clap::CommandFactory;
use clap_complete::Shell;

use crate::{
    Arguments,
    exit::{Exit, Failure},
    output,
};

#[derive(clap::Args)]
pub struct Options {
    shell: Shell,
}

pub fn run(options: &Options) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Arguments::command(), "vmjobs", &mut script);
    output::answer(String::from_utf8_lossy(&script).trim_end())?;
    Ok(Exit::Success)
}
