//! Changing a firewall, which takes many writes. At no moment between them does it let pass what it would stop both
//! before and after: what stops comes first and goes last, and what lets pass is added before the old is removed.

use std::collections::BTreeSet;

use vmjobs_engine::{Plan, Planned};
use vmjobs_schemas::{
    Code, Failure, Patch, VmSpec,
    spec::{self, Cidr, Direction, Rule, RuleAction},
};

use crate::proxmox::{
    fields::firewall::{
        is_enforced, name_of, nics_to_filter, policy, policy_key, policy_named, rule_of, shown,
        stored_action, stored_rule,
    },
    model::{
        Firewall, FirewallWrite, Seen, Step, Vm, Write,
        firewall::{Fields, RuleRow, set_name},
    },
};

const DIRECTIONS: [Direction; 2] = [Direction::In, Direction::Out];

type Writes = Vec<(FirewallWrite, String)>;

/// One spec's change of one VM's firewall.
struct Change<'a> {
    spec: &'a VmSpec,
    vm: &'a Vm,
    held: &'a Firewall,
    wanted: spec::Firewall,
    /// The NICs whose traffic it does not judge yet, and will.
    newly_filtered: BTreeSet<String>,
    /// Whether it judges that of any NIC already.
    is_in_force: bool,
}

/// The next writes, which come before the one to the configuration: no NIC is plugged in ahead of its filter.
pub fn next_writes(spec: &VmSpec, was_in_force: bool, vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let (config, held) = (&vm.config, &seen.firewall);
    let (wanted, needed) = (shown(config, held).patched(&spec.firewall), nics_to_filter(spec, config, held));
    if spec.firewall.value().is_some() && !wanted.is_open() && needed.is_empty() {
        return Err(Failure::invalid("spec.firewall", "the VM has no NIC"));
    }
    let filtered = || config.nics().filter(|nic| config.is_filtered(nic));
    let mut newly_filtered = needed.clone();
    if held.is_enabled() {
        newly_filtered.retain(|nic| !config.is_filtered(nic) && !is_enforced(config, held));
    } else if !needed.is_empty() {
        newly_filtered.extend(filtered().map(String::from));
    }
    let is_in_force = held.is_enabled() && filtered().next().is_some();
    let change = Change { spec, vm, held, wanted, newly_filtered, is_in_force };
    if !was_in_force {
        change.refuse_what_is_not_named()?;
    }
    let writes = change.next()?;
    let is_new = !writes.is_empty() || !change.newly_filtered.is_empty();
    match seen.cluster_filters.as_ref().filter(|_| !needed.is_empty() && !was_in_force) {
        Some(Ok(false)) => {
            let why =
                "spec.firewall: the datacenter's firewall is switched off, so Proxmox would enforce nothing";
            return Err(Failure::new(Code::InvalidState, why));
        }
        Some(Err(why)) if is_new => {
            return Err(Failure::new(
                why.code,
                format_args!("spec.firewall: cannot tell whether the datacenter's firewall is on: {why}"),
            ));
        }
        _ => {}
    }
    let steps = writes
        .into_iter()
        .map(|(write, summary)| Planned::new(Step::on(vm, Write::Firewall { write }), summary));
    Ok(Plan { then_replan: true, ..steps.collect() })
}

impl Change<'_> {
    fn switches_on(&self) -> bool {
        !self.newly_filtered.is_empty()
    }

    fn addresses_named(&self, nic: &str) -> Patch<&BTreeSet<Cidr>> {
        match self.spec.nics.get(nic).and_then(Patch::value) {
            // A set may be left from an earlier NIC of this name.
            Some(given) if given.allowed_addresses.is_absent() && self.vm.config.get(nic).is_none() => {
                Patch::Null
            }
            given => given.map_or(Patch::Absent, |given| given.allowed_addresses.as_ref()),
        }
    }

    fn names_rule(&self, name: &str) -> bool {
        self.spec.firewall == Patch::Null
            || self
                .spec
                .firewall
                .value()
                .is_some_and(|given| given.rules.contains_key(name) || self.wanted.rules.contains_key(name))
    }

    fn refuse_what_is_not_named(&self) -> Result<(), Failure> {
        let held = self.held;
        // Ours can be switched off instead, unless another NIC goes by them.
        let is_unnamed = |row: &RuleRow| {
            row.enabled && name_of(row).is_none_or(|name| self.is_in_force && !self.names_rule(name))
        };
        let has_policy = |way: &Direction| {
            let is_chosen = self.is_in_force || held.option(&policy_key(*way)).is_some();
            policy_named(self.spec, *way).is_absent() && policy(held, *way) != RuleAction::Accept && is_chosen
        };
        let has_set = |nic: &&String| match self.addresses_named(nic) {
            Patch::Absent => held.sets.contains_key(*nic) || held.option("ipfilter") == Some("1"),
            _ => false,
        };
        let unnamed = (held.rules.iter().position(is_unnamed).map(|position| format!("its rule {position}")))
            .or_else(|| DIRECTIONS.into_iter().find(has_policy).map(|way| format!("its {}", policy_key(way))))
            .or_else(|| self.newly_filtered.iter().find(has_set).map(|nic| format!("the IP filter of {nic}")))
            .or_else(|| {
                ["dhcp", "ndp"]
                    .into_iter()
                    .find(|name| held.option(name) == Some("0"))
                    .map(|name| format!("its `{name}: 0`"))
            });
        match unnamed.filter(|_| self.switches_on()) {
            Some(what) => Err(Failure::new(
                Code::UnsafeChange,
                format_args!(
                    "spec.firewall: to switch the VM's firewall on would bring {what} into force, which the job does not name"
                ),
            )),
            None => Ok(()),
        }
    }

    fn next(&self) -> Result<Writes, Failure> {
        let addresses = self.addresses()?;
        let mut stricter = self.policies(|action| action != RuleAction::Accept);
        if addresses.iter().any(|(write, _)| !matches!(write, FirewallWrite::RemoveSet { .. })) {
            let open = [("macfilter", "0", "1"), ("radv", "1", "0")]
                .into_iter()
                .filter(|(name, off, _)| self.held.option(name) == Some(off));
            stricter.extend(open.map(|(name, _, on)| (name.into(), on.into())));
        }
        let mut last = self.policies(|action| action == RuleAction::Accept);
        if self.switches_on() && !self.held.is_enabled() {
            last.insert("enable".into(), "1".into());
            // By default Proxmox also stops other MAC addresses and router advertisements.
            let unset = [("macfilter", "0"), ("radv", "1")]
                .into_iter()
                .filter(|(name, _)| self.held.option(name).is_none());
            last.extend(
                unset.filter(|_| self.held.sets.is_empty()).map(|(name, off)| (name.into(), off.into())),
            );
        }
        let stages =
            [self.options(stricter), addresses, Vec::from_iter(self.next_for_rules()), self.options(last)];
        Ok(stages.into_iter().find(|writes| !writes.is_empty()).unwrap_or_default())
    }

    fn policies(&self, is_due: fn(RuleAction) -> bool) -> Fields {
        let matters = |way: &Direction| {
            self.switches_on() || self.held.is_enabled() && !policy_named(self.spec, *way).is_absent()
        };
        let wanted = DIRECTIONS.into_iter().filter(matters).map(|way| (way, self.wanted.policy(way)));
        let due = wanted.filter(|(way, action)| is_due(*action) && *action != policy(self.held, *way));
        due.map(|(way, action)| (policy_key(way), stored_action(action))).collect()
    }

    fn options(&self, set: Fields) -> Writes {
        let summary = format!("set the firewall's {}", Vec::from_iter(set.keys().cloned()).join(", "));
        let write = (!set.is_empty())
            .then(|| FirewallWrite::Options { set, digest: self.held.options_digest.clone() });
        Vec::from_iter(write.map(|write| (write, summary)))
    }

    fn addresses(&self) -> Result<Writes, Failure> {
        let mut writes = Vec::new();
        for nic in self.spec.nics.keys() {
            let (path, held, own) =
                (format!("spec.nics.{nic}.allowed_addresses"), self.held.sets.get(nic), || nic.clone());
            let wanted = match (self.addresses_named(nic), held) {
                (Patch::Value(wanted), _) => wanted,
                (Patch::Null, Some(_)) if self.held.option("ipfilter") == Some("1") => {
                    return Err(Failure::invalid(
                        path,
                        "the VM's firewall has `ipfilter`, so the NIC could then send nothing",
                    ));
                }
                (Patch::Null, Some(_)) => {
                    writes
                        .push((FirewallWrite::RemoveSet { nic: own() }, format!("allow {nic} any address")));
                    continue;
                }
                _ => continue,
            };
            if wanted.iter().any(|cidr| cidr.prefix_length() == 0) {
                return Err(Failure::invalid(path, "Proxmox takes no /0 here; null allows any address"));
            }
            let entries: Option<Vec<(Cidr, _)>> =
                held.into_iter().flatten().map(|text| Some((text.parse().ok()?, text.clone()))).collect();
            let entries = entries.ok_or_else(|| {
                Failure::new(
                    Code::InvalidState,
                    format_args!("{path}: {} has entries that a spec cannot say", set_name(nic)),
                )
            })?;
            writes.extend(
                held.is_none().then(|| {
                    (FirewallWrite::AddSet { nic: own() }, format!("filter the addresses of {nic}"))
                }),
            );
            for cidr in wanted.iter().filter(|cidr| entries.iter().all(|(held, _)| held != *cidr)) {
                writes.push((
                    FirewallWrite::AddAddress { nic: own(), cidr: cidr.to_string() },
                    format!("allow {nic} {cidr}"),
                ));
            }
            for (cidr, text) in entries.into_iter().filter(|(cidr, _)| !wanted.contains(cidr)) {
                writes.push((
                    FirewallWrite::RemoveAddress { nic: own(), cidr: text },
                    format!("take {cidr} from {nic}"),
                ));
            }
        }
        Ok(writes)
    }

    fn next_for_rules(&self) -> Option<(FirewallWrite, String)> {
        let (rows, digest) = (&self.held.rules, self.held.rules_digest.clone());
        let wanted = if self.spec.firewall.is_absent() { Vec::new() } else { self.wanted.in_order() };
        // Where each stands, if it is there, enabled, and behind those that come before it.
        let (mut places, mut next) = (Vec::new(), 0);
        for (name, rule) in &wanted {
            let fields = stored_rule(name, rule);
            let place = (next..rows.len()).find(|at| rows[*at].enabled && rows[*at].fields == fields);
            next = place.map_or(next, |at| at + 1);
            places.push(place);
        }
        let missing = (0..wanted.len()).filter(|number| places[*number].is_none());
        if let Some(number) = missing.min_by_key(|number| wanted[*number].1.action == RuleAction::Accept) {
            let follower = places[number..].iter().flatten().next().copied();
            let leader = places[..number].iter().flatten().next_back().map(|at| at + 1);
            return Some(self.add_rule(
                wanted[number],
                follower.or(leader).unwrap_or(rows.len()),
                follower.is_none() && leader.is_some(),
            ));
        }
        let ours = (0..rows.len())
            .filter(|at| !places.contains(&Some(*at)))
            .filter_map(|at| Some((at, name_of(&rows[at])?)));
        let (stale, unnamed): (Vec<_>, Vec<_>) = ours.partition(|(_, name)| self.names_rule(name));
        let accepts = |at: usize| rule_of(&rows[at]).is_some_and(|rule| rule.action == RuleAction::Accept);
        if let Some(&(at, name)) = stale.iter().min_by_key(|(at, _)| !accepts(*at)) {
            let copies = stale.iter().filter(|(_, other)| *other == name).count();
            let summary = if copies > 1 {
                format!("remove one of {copies} old rules {name}")
            } else {
                format!("remove the old rule {name}")
            };
            return Some((FirewallWrite::RemoveRule { at, left: rows.len() - 1, digest }, summary));
        }
        let (at, name) = unnamed
            .into_iter()
            .find(|(at, _)| rows[*at].enabled && self.switches_on() && !self.is_in_force)?;
        Some((
            FirewallWrite::SwitchRule { at, on: false, digest },
            format!("keep rule {name} at {at} switched off"),
        ))
    }

    /// The next write towards having the rule just before the one at `before`, or at that place if it is `behind` one
    /// of ours. A new rule always lands first, so it is enabled only once it has moved.
    fn add_rule(&self, (name, rule): (&str, &Rule), before: usize, behind: bool) -> (FirewallWrite, String) {
        let (rows, digest) = (&self.held.rules, self.held.rules_digest.clone());
        let row = RuleRow { fields: stored_rule(name, rule), enabled: false };
        match rows.iter().position(|held| *held == row) {
            None => (
                FirewallWrite::AddRule { rule: RuleRow { enabled: before == 0, ..row }, digest },
                format!("add rule {name}"),
            ),
            Some(at) if at + usize::from(!behind) == before => {
                (FirewallWrite::SwitchRule { at, on: true, digest }, format!("enable rule {name}"))
            }
            Some(from) => (
                FirewallWrite::MoveRule { rule: row, from, before, digest },
                format!("put rule {name} in its place"),
            ),
        }
    }
}
