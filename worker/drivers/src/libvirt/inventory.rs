//! Questions about the target as a whole.

use std::collections::HashMap;

use futures::future::try_join_all;
use vmjobs_engine::{Fault, Finding, Listed};
use vmjobs_schemas::Code;

use super::{
    Libvirt,
    client::{Command, Host, field},
    definition::Definition,
    observe::domain::power,
    view,
    xml::Element,
};

impl Libvirt {
    pub(super) async fn inventory(&self) -> Result<Vec<Listed>, Fault> {
        let mut all = try_join_all(self.hosts.iter().map(listed)).await?.concat();
        let mut uses = HashMap::new();
        all.iter().for_each(|vm| *uses.entry(vm.subject.clone()).or_insert(0) += 1);
        all.iter_mut().filter(|vm| uses[&vm.subject] > 1).for_each(|vm| vm.subject = vm.resource.id.clone());
        Ok(all)
    }
}

async fn listed(host: &Host) -> Result<Vec<Listed>, Fault> {
    let commands = host.domains().await?.into_iter().flat_map(|(uuid, _)| {
        [Command::on("dumpxml", uuid).flags(&["inactive"]), Command::on("domstate", uuid).flags(&["reason"])]
    });
    let mut listed = Vec::new();
    for answers in host.read(commands.collect()).await?.chunks(2) {
        match answers {
            [Ok(xml), Ok(state)] => {
                let definition = Definition(Element::parse(xml)?);
                let resource = view::resource(&host.name, &definition, power(state));
                listed.push(Listed { subject: definition.name(), resource, labels: definition.labels() });
            }
            // It was deleted meanwhile.
            [Err(fault), _] | [_, Err(fault)] if fault.failure().code != Code::NotFound => {
                return Err(fault.clone());
            }
            _ => {}
        }
    }
    Ok(listed)
}

pub(super) async fn check(host: &Host, pool: &str) -> Vec<Finding> {
    let node = &host.name;
    let commands = [
        Command::new("version").flags(&["daemon"]),
        Command::new("domcapabilities"),
        Command::new("pool-info").with("pool", pool),
    ];
    let [version, capabilities, info] = match host.read_each(commands).await {
        Ok(answers) => answers,
        Err(fault) if fault.failure().code == Code::Unauthorized => {
            return vec![Finding::Problem(format!("{node}: {fault}"))];
        }
        Err(fault) => return vec![Finding::Unreachable(format!("{node}: {fault}"))],
    };
    let version = version.unwrap_or_default();
    let daemon = field(&version, "Running against daemon").unwrap_or("of an unknown version");
    let connected = Finding::Good(format!("{node}: connected to libvirt {daemon}"));
    // libvirt answers this only on a connection that may write.
    let guests = match capabilities.and_then(|xml| Ok(Element::parse(&xml)?.value("domain"))) {
        Ok(kind) if kind.as_deref() == Some("kvm") => Finding::Good(format!("{node}: may manage KVM guests")),
        Ok(_) => {
            Finding::Warning(format!("{node}: may manage guests, but has no KVM: new ones will be slow"))
        }
        Err(fault) => Finding::Problem(format!("{node}: may not manage guests: {fault}")),
    };
    let storage = match info.as_ref().map(|info| field(info, "State")) {
        Ok(Some("running")) => Finding::Good(format!("{node}: pool `{pool}` is active")),
        Ok(_) => {
            Finding::Warning(format!("{node}: pool `{pool}` is not active, so no disk can be made in it"))
        }
        Err(fault) => Finding::Warning(format!("{node}: no disk can be made in pool `{pool}`: {fault}")),
    };
    vec![connected, guests, storage]
}
