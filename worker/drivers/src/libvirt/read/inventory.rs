//! Every domain on every host.

use std::collections::HashMap;

use futures::future::try_join_all;
use vmjobs_engine::{Fault, Listed};
use vmjobs_schemas::{Code, Power};

use crate::libvirt::{
    client::{Command, Host, Target},
    model::{Definition, power_of},
    view,
};

pub async fn inventory(target: &Target) -> Result<Vec<Listed>, Fault> {
    let mut all = try_join_all(target.hosts.iter().map(listed)).await?.concat();
    let mut uses = HashMap::new();
    all.iter().for_each(|vm| *uses.entry(vm.subject.clone()).or_insert(0) += 1);
    all.iter_mut().filter(|vm| uses[&vm.subject] > 1).for_each(|vm| vm.subject = vm.resource.id.clone());
    Ok(all)
}

async fn listed(host: &Host) -> Result<Vec<Listed>, Fault> {
    let entry = |(definition, power): (Definition, Power)| Listed {
        subject: definition.name(),
        resource: view::resource(&host.name, &definition, power),
        labels: definition.labels(),
    };
    Ok(definitions(host).await?.into_iter().map(entry).collect())
}

/// What each of a host's domains next starts from, and whether it runs.
pub(super) async fn definitions(host: &Host) -> Result<Vec<(Definition, Power)>, Fault> {
    let uuids: Vec<_> = host.domains().await?.into_iter().map(|(uuid, _)| uuid).collect();
    let commands = uuids.iter().flat_map(|&uuid| {
        [Command::on("dumpxml", uuid).flags(&["inactive"]), Command::on("domstate", uuid).flags(&["reason"])]
    });
    let mut listed = Vec::new();
    for (answers, uuid) in host.read(commands.collect()).await?.chunks(2).zip(&uuids) {
        match answers {
            [Ok(xml), Ok(state)] => listed.push((Definition::parse(xml)?, power_of(state))),
            // It was deleted meanwhile.
            [Err(fault), _] | [_, Err(fault)]
                if fault.failure().code != Code::NotFound && !host.has_lost(*uuid).await? =>
            {
                return Err(fault.clone());
            }
            _ => {}
        }
    }
    Ok(listed)
}
