use vmjobs::http::Client;
use vmjobs_schemas::{Selector, api::VmView};

use crate::{
    exit::{Exit, Failure},
    output::Format,
    selector,
};

#[derive(clap::Args)]
pub struct Options {
    #[arg(help = Selector::HELP)]
    selector: Selector,
    #[command(flatten)]
    format: Format,
}

pub async fn run(options: &Options, api: &Client) -> Result<Exit, Failure> {
    let found = selector::find(&options.selector, api).await?;
    options.format.list("VMs", &found, ["NAME", "ID", "NODE", "POWER", "LABELS"], row)?;
    Ok(Exit::Success)
}

fn row(vm: &VmView) -> [String; 5] {
    [
        vm.resource
            .name
            .clone()
            .filter(|_| vm.pool.is_none())
            .unwrap_or_else(|| selector::subject(vm).into()),
        vm.resource.id.clone(),
        vm.resource.node.clone().unwrap_or_default(),
        vm.resource.power.map(|power| power.to_string()).unwrap_or_default(),
        vm.labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","),
    ]
}
