//! A migration at the wire, and the removal of what it leaves behind.

use std::{collections::BTreeMap, io::Write as _};

use tempfile::NamedTempFile;
use uuid::Uuid;
use vmjobs_engine::{Fault, Ownership};

use crate::libvirt::{
    client::{Answer, Command, Host, Target, local},
    model::{Arrival, At, Definition, Source, xml::Paths},
    read::survey,
};

/// The domain as it is now, with the paths that its files have on the other host.
pub async fn arrival(host: &Host, vm: Uuid, moved: &BTreeMap<String, String>) -> Result<Arrival, Fault> {
    let dump = Command::on("dumpxml", vm).flags(&["migratable", "security-info"]);
    let [live, next] = host.read_each([dump.clone(), dump.flags(&["inactive"])]).await?;
    let (mut live, mut next) = (Definition::parse(&live?)?, Definition::parse(&next?)?);
    let is_moved = |source| matches!(source, Source::Path(path) if moved.contains_key(&path));
    let slots = live.disks().filter(|it| it.source().is_some_and(is_moved)).map(|it| it.slot()).collect();
    live.move_files(moved);
    next.move_files(moved);
    Ok(Arrival { slots, live: live.0.to_xml(), next: next.0.to_xml() })
}

pub async fn run(host: &Host, vm: Uuid, to: &Host, live: bool, arrival: Option<&Arrival>) -> Answer {
    // Without `auto-converge`, a guest that writes to its memory faster than that is sent would never arrive.
    let how = if live { &["live", "auto-converge"][..] } else { &["offline"] };
    let command = Command::on("migrate", vm).flags(how).flags(&["persistent", "undefinesource"]).lengthy();
    let mut command = to.migrate_uri.iter().fold(command, |it, uri| it.with("migrateuri", uri));
    let mut files = Vec::new();
    if let Some(Arrival { slots, live, next }) = arrival {
        for (option, xml) in [("xml", live), ("persistent-xml", next)] {
            let mut file = NamedTempFile::new().map_err(local)?;
            file.write_all(xml.as_bytes()).map_err(local)?;
            command = command.with(option, file.path().display());
            files.push(file);
        }
        // With no list, libvirt would mirror every disk, and a shared one onto itself.
        if !slots.is_empty() {
            command = command.flags(&["copy-storage-all"]).with("migrate-disks", slots.join(","));
        }
    }
    host.run(command.with("desturi", &to.url)).await
}

/// Whether the domain has left the host that `at` names for another, and nothing needs the file at `path` there.
/// The plan found so too, but hours of copying may lie between.
pub async fn is_left_behind(target: &Target, at: &At, path: &str) -> Result<bool, Fault> {
    let mut nodes = Vec::new();
    for host in &target.hosts {
        match host.domain(at.vm).await? {
            Some(domain) if domain.mentions(path) => return Ok(false),
            domain => nodes.extend(domain.map(|it| it.at.node)),
        }
    }
    let has_left = !nodes.is_empty() && !nodes.contains(&at.node);
    Ok(has_left && survey(target, at).await?.ownership_of_any(path) == Ownership::Sole)
}
