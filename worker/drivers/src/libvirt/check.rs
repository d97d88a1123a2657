//! What `vmjobs-worker check` reports.

use vmjobs_engine::Finding;
use vmjobs_schemas::Code;

use super::{
    client::{Command, Host, field},
    model::xml::{self, Paths},
};

pub(super) async fn findings(host: &Host, pool: &str) -> Vec<Finding> {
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
    let guests = match capabilities.and_then(|text| Ok(xml::parse(&text)?.value("domain"))) {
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
