use clap_complete::Shell;

use crate::{
    exit::{Exit, Failure},
    output,
};

#[derive(clap::Args)]
pub struct Options {
    shell: Shell,
}

pub fn run(options: &Options, mut command: clap::Command) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "vmjobs", &mut script);
    output::answer(String::from_utf8_lossy(&script).trim_end())?;
    Ok(Exit::Success)
}
