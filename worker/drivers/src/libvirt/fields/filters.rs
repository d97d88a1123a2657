//! The firewall and the allowed addresses. Each NIC that has either has a filter of its own, with both.

use vmjobs_engine::Planned;
use vmjobs_schemas::{
    Code, Failure, Patch, VmSpec,
    spec::{Direction, Firewall, Rule, RuleAction},
};

use super::Draft;
use crate::libvirt::model::{Definition, Filter, Interface, Vm, filter, xml::Paths};

pub fn show(definition: &Definition, vm: &Vm, state: &mut VmSpec) {
    state.firewall = Patch::observed(Some(firewall(definition, vm)).filter(|it| !it.is_open()));
    for nic in definition.nics() {
        if let Some(Patch::Value(shown)) = state.nics.get_mut(&nic.name) {
            shown.allowed_addresses = Patch::observed(vm.filter(&nic).and_then(|it| it.addresses.clone()));
        }
    }
}

/// The one that all its NICs have.
fn firewall(definition: &Definition, vm: &Vm) -> Firewall {
    let mut all: Vec<_> = definition
        .nics()
        .iter()
        .map(|nic| vm.filter(nic).map(|it| it.firewall.clone()).unwrap_or_default())
        .collect();
    all.dedup();
    all.pop().filter(|_| all.is_empty()).unwrap_or_default()
}

pub fn apply(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let (spec, origin, definition) = (draft.spec, draft.origin, draft.definition.clone());
    let common = origin.map(|vm| firewall(&vm.domain.next, vm)).unwrap_or_default();
    let nics = definition.nics();
    if nics.is_empty() && spec.firewall.value().is_some_and(|it| !it.is_open()) {
        return Err(Failure::invalid("spec.firewall", "the VM has no NIC"));
    }
    for nic in &nics {
        let (named, stored) = (nic.link().filter, origin.and_then(|vm| vm.filter(nic)));
        let is_new = origin.is_none_or(|vm| vm.domain.next.nics().iter().all(|old| old.name != nic.name));
        let held = stored.cloned().unwrap_or_else(|| Filter {
            included: named.clone().filter(|it| !it.starts_with(filter::PREFIX)),
            ..Filter::default()
        });
        let addresses = spec
            .nics
            .get(&nic.name)
            .and_then(Patch::value)
            .map(|it| it.allowed_addresses.clone())
            .unwrap_or_default();
        let wanted = Filter {
            firewall: if is_new || draft.replaces_firewalls && !spec.firewall.is_absent() {
                &common
            } else {
                &held.firewall
            }
            .patched(&spec.firewall),
            // With its source's, a copy could pass for that.
            addresses: addresses.over(
                held.addresses.clone().map(|own| if draft.is_clone() { Default::default() } else { own }),
            ),
            included: held.included.clone(),
        };
        if !spec.firewall.is_absent() && wanted.firewall != common.patched(&spec.firewall) {
            let why = format_args!(
                "spec.firewall: {} has rules that the other NICs lack, and that the job does not name",
                nic.name
            );
            return Err(Failure::new(Code::UnsafeChange, why));
        }
        let own = named.clone().filter(|name| name.starts_with(&filter::prefix(draft.at.vm)));
        let is_anothers = own.is_none() && named.is_some_and(|name| name.starts_with(filter::PREFIX));
        if wanted != held || is_anothers {
            check_can_filter(draft, nic, &wanted)?;
            let name = own.unwrap_or_else(|| filter::prefix(draft.at.vm) + &nic.mac.replace(':', ""));
            let step = draft.at.plan_filter(&name, &wanted, format!("define the filter of {}", nic.name));
            draft.filters.push(Planned { undo: step.undo.clone().filter(|_| draft.vm().is_none()), ..step });
            let devices = draft.definition.0.entry("devices").children_mut();
            devices
                .filter(|device| *device == nic.element)
                .for_each(|device| device.set("filterref/@filter", &name));
        } else if stored.is_some() && spec.nics.contains_key(&nic.name) && wanted != Filter::default() {
            check_can_filter(draft, nic, &wanted)?;
        }
    }
    Ok(())
}

fn check_can_filter(draft: &Draft<'_>, nic: &Interface<'_>, wanted: &Filter) -> Result<(), Failure> {
    let (site, element) = (&draft.seen.site, nic.element);
    let network = element.value("source/@network").and_then(|name| site.networks.get(&name));
    let is_bridged = matches!(element.attribute("type"), Some("network" | "bridge"))
        && element.find("virtualport").is_none()
        && network.is_none_or(|it| it.is_linux_bridge);
    let stops = |rule: &Rule| rule.direction == Direction::In && rule.action != RuleAction::Accept;
    let stops_inbound = wanted.firewall.policy(Direction::In) != RuleAction::Accept
        || wanted.firewall.rules.values().filter_map(Patch::value).any(stops);
    let why = match (&site.no_filters, &wanted.included) {
        (Some(why), _) => format!("{} cannot filter traffic: {why}", site.node),
        _ if !is_bridged => "libvirt filters only a NIC on a Linux bridge".into(),
        _ if stops_inbound && network.is_some_and(|it| it.is_routed) => {
            "its network is routed, and libvirt filters only bridged traffic on its way in".into()
        }
        (_, Some(other)) if wanted.addresses.is_some() => {
            format!("its filter {other} could let other addresses pass")
        }
        _ => return Ok(()),
    };
    Err(Failure::unsupported(format_args!("spec.nics.{}", nic.name), why))
}
