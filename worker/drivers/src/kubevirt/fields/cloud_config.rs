//! The two documents that cloud-init's simple fields become.
//!
//! Each is a header and one line of JSON, which is YAML too. The header tells them from documents
//! that somebody else wrote, which a job never edits.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};
use vmjobs_schemas::spec::{Address, CloudInit};
use vmjobs_schemas::{Failure, Patch, Sensitive};

use super::edit::apply;
use crate::kubevirt::model::{Interface, find, record};

const USER_HEADER: &str = "#cloud-config\n# Written by vmjobs.\n";
const NETWORK_HEADER: &str = "# Written by vmjobs.\n";
const SHED_KEYS: &str = include_str!("shed_keys.sh");
/// Enough of the end of a key's base64 to know it by. Few whole keys would fit an inline document.
const KEY_END: usize = 24;
const DEFAULT_ROUTES: [&str; 2] = ["0.0.0.0/0", "::/0"];

#[derive(Clone, PartialEq)]
pub enum Document {
    None,
    Text(String),
    /// In a Secret that is not ours to read, or not text.
    Opaque,
}

record! {
    pub struct UserConfig {
        user: Option<String>,
        password: Option<String>,
        chpasswd: Option<PasswordPolicy>,
        ssh_keys: Option<Vec<String>> as "ssh_authorized_keys",
        delete_host_keys: Option<bool> as "ssh_deletekeys",
        /// Each is a program and its arguments, which cloud-init quotes.
        boot_commands: Vec<Vec<String>> as "bootcmd",
    }

    pub struct PasswordPolicy {
        expire: Option<bool>,
    }

    pub struct NetworkConfig {
        version: u32,
        ethernets: BTreeMap<String, Ethernet>,
    }

    pub struct Ethernet {
        selector: Selector as "match",
        dhcp4: bool,
        dhcp6: bool,
        accept_ra: bool as "accept-ra",
        addresses: Vec<String>,
        routes: Vec<Route>,
        nameservers: Nameservers,
    }

    pub struct Selector {
        name: String,
        mac: String as "macaddress",
    }

    pub struct Route {
        to: String,
        via: Option<IpAddr>,
    }

    pub struct Nameservers {
        addresses: Option<Vec<IpAddr>>,
        search: Vec<String>,
    }
}

impl Document {
    /// The contents of a document that is ours, or that does not exist yet.
    fn contents<T: Default + From<Value>>(&self, header: &str) -> Option<T> {
        match self {
            Self::None => Some(T::default()),
            Self::Text(text) => {
                serde_json::from_str(text.strip_prefix(header)?).ok().filter(Value::is_object).map(T::from)
            }
            Self::Opaque => None,
        }
    }

    fn of(contents: impl Into<Value>, header: &str) -> Self {
        let contents = contents.into();
        if contents == json!({}) { Self::None } else { Self::text(contents, header) }
    }

    fn text(contents: impl Into<Value>, header: &str) -> Self {
        Self::Text(format!("{header}{}\n", contents.into()))
    }

    /// Whether it is user data that no job rendered.
    pub fn is_raw_user_data(&self) -> bool {
        self.contents::<UserConfig>(USER_HEADER).is_none()
    }
}

/// The user document of a clone whose source has `source`. It only makes cloud-init run, and take that document's keys
/// off the copied disk, once for this `id`. A source that is a clone itself may not have shed its own source's yet.
pub fn shedding_keys(source: &Document, id: &str) -> String {
    let script =
        Vec::from_iter(SHED_KEYS.lines().map(str::trim).filter(|line| !line.starts_with('#'))).join("\n");
    let command = ["sh", "-c", script.as_str(), "shed-keys", id].map(String::from);
    let earlier = source.contents::<UserConfig>(USER_HEADER).unwrap_or_default().boot_commands;
    let earlier = earlier.into_iter().filter(|it| it.get(3) == command.get(3));
    let mut ends = BTreeSet::from_iter(earlier.flat_map(|it| it.into_iter().skip(command.len())));
    ends.extend(ssh_keys(source).iter().flat_map(|key| key_ends(key)));
    let mut user = UserConfig::default();
    if !ends.is_empty() {
        user.boot_commands.push(command.into_iter().chain(ends).collect());
    }
    format!("{USER_HEADER}{}\n", Value::from(user))
}

fn key_ends(key: &str) -> impl Iterator<Item = String> {
    let words = key.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
    // Every key begins so, and that alone would match them all.
    let keys = words.filter(|word| word.starts_with("AAAA") && word.len() > "AAAAC3".len());
    keys.map(|word| word[word.len().saturating_sub(KEY_END)..].to_owned())
}

/// By default cloud-init makes new SSH host keys each time that it runs. Raw user data has its own say in that.
pub fn keeping_host_keys(user: &Document, keep: bool) -> Document {
    let delete_host_keys = keep.then_some(false);
    match user.contents::<UserConfig>(USER_HEADER) {
        Some(ours) if ours.delete_host_keys != delete_host_keys => {
            Document::text(UserConfig { delete_host_keys, ..ours }, USER_HEADER)
        }
        _ => user.clone(),
    }
}

/// The SSH keys that one user document has and the next lacks. A key with another comment is the same key.
pub fn dropped_keys(before: &Document, after: &Document) -> Vec<String> {
    let material =
        |key: &String| key.split_whitespace().find(|it| it.starts_with("AAAA")).unwrap_or(key).to_owned();
    let kept = Vec::from_iter(ssh_keys(after).iter().map(material));
    ssh_keys(before).into_iter().filter(|key| !kept.contains(&material(key))).collect()
}

/// Raw user data may be any script, so its keys are known by their shape.
fn ssh_keys(user: &Document) -> Vec<String> {
    match (user.contents::<UserConfig>(USER_HEADER), user) {
        (Some(ours), _) => ours.ssh_keys.unwrap_or_default(),
        (None, Document::Text(raw)) => {
            let words = raw.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=-@.".contains(c));
            let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
            let is_type = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
            let keys = words.windows(2).filter(|pair| is_type(pair[0]) && pair[1].starts_with("AAAA"));
            keys.map(|pair| pair.join(" ")).collect()
        }
        (None, _) => Vec::new(),
    }
}

/// What of the user document no state shows: all of somebody else's, and the password in ours.
pub fn hidden_parts(user: Document) -> [Document; 2] {
    match user.contents::<UserConfig>(USER_HEADER) {
        Some(ours) => [Document::None, ours.password.map_or(Document::None, Document::Text)],
        None => [user, Document::None],
    }
}

pub fn parse([user, network]: &[Document; 2]) -> CloudInit {
    let user: UserConfig = user.contents(USER_HEADER).unwrap_or_default();
    CloudInit {
        user: Patch::observed(user.user),
        ssh_keys: Patch::observed(user.ssh_keys),
        ..parse_network(network.contents(NETWORK_HEADER).unwrap_or_default())
    }
}

fn parse_network(network: NetworkConfig) -> CloudInit {
    let mut settings = CloudInit::default();
    for (nic, ethernet) in network.ethernets {
        let word = |flag: bool, word: &str| flag.then(|| word.to_owned());
        let fixed = |six: bool| ethernet.addresses.iter().find(|ip| ip.contains(':') == six).cloned();
        let mut address = Address {
            ip: Patch::observed(word(ethernet.dhcp4, "dhcp").or(fixed(false))),
            ip6: Patch::observed(
                word(ethernet.dhcp6, "dhcp").or(word(ethernet.accept_ra, "auto")).or(fixed(true)),
            ),
            ..Address::default()
        };
        for route in ethernet.routes.iter().filter(|route| DEFAULT_ROUTES.contains(&route.to.as_str())) {
            match route.via {
                Some(IpAddr::V4(gateway)) => address.gateway = gateway.into(),
                Some(IpAddr::V6(gateway)) => address.gateway6 = gateway.into(),
                None => {}
            }
        }
        settings.addresses.insert(nic, address.into());
        settings.nameservers = Patch::observed(ethernet.nameservers.addresses);
        settings.search_domain = Patch::observed(ethernet.nameservers.search.into_iter().next());
    }
    settings
}

/// The user and network documents once `wanted` is applied, for a VM with these interfaces.
pub fn render(
    [user, network]: &[Document; 2],
    wanted: &CloudInit,
    interfaces: &[Interface],
) -> Result<[Document; 2], Failure> {
    Ok([render_user(user, wanted)?, render_network(network, wanted, interfaces)?])
}

fn render_user(current: &Document, wanted: &CloudInit) -> Result<Document, Failure> {
    let sets = wanted.user.value().is_some()
        || wanted.password.value().is_some()
        || wanted.ssh_keys.value().is_some();
    let mut user: UserConfig = match (&wanted.user_data, current.contents(USER_HEADER)) {
        (Patch::Value(raw), _) if raw.expose().is_empty() => return Ok(Document::None),
        (Patch::Value(raw), _) => return Ok(Document::Text(raw.expose().to_owned())),
        (_, Some(ours)) => ours,
        (Patch::Null, None) => UserConfig::default(),
        (Patch::Absent, None) if !sets => return Ok(current.clone()),
        (Patch::Absent, None) => {
            let why = "this VM has user data of its own; give `user_data` whole, or `user_data: null` to replace it";
            return Err(Failure::unsupported("spec.cloud_init", why));
        }
    };
    apply(&mut user.user, wanted.user.as_ref());
    apply(&mut user.ssh_keys, wanted.ssh_keys.as_ref());
    user.password = wanted.password.as_ref().map(Sensitive::expose).map(str::to_owned).over(user.password);
    user.chpasswd =
        user.password.as_ref().map(|_| PasswordPolicy { expire: Some(false), ..Default::default() });
    let is_same = current.contents(USER_HEADER).as_ref() == Some(&user);
    Ok(if is_same { current.clone() } else { Document::of(user, USER_HEADER) })
}

/// This is done anew for every change, since the document names NICs by their MAC addresses.
fn render_network(
    current: &Document,
    wanted: &CloudInit,
    interfaces: &[Interface],
) -> Result<Document, Failure> {
    let Some(had) = current.contents(NETWORK_HEADER).map(parse_network) else {
        if wanted.addresses.is_empty() && wanted.nameservers.is_absent() && wanted.search_domain.is_absent() {
            return Ok(current.clone());
        }
        return Err(Failure::unsupported("spec.cloud_init.addresses", "this VM has network data of its own"));
    };
    let mut network = NetworkConfig::default();
    for (interface, address) in addresses(&had, wanted, interfaces)? {
        let (nic, mut ethernet) = (&interface.name, render_ethernet(&address));
        match interface.mac_address() {
            Some(mac) => ethernet.selector.mac = mac,
            None if interfaces.len() == 1 => ethernet.selector.name = "e*".to_owned(),
            None => {
                let why =
                    "the guest tells several NICs apart by this, to give each its address or keep its DHCP";
                return Err(Failure::invalid(format_args!("spec.nics.{nic}.mac"), why));
            }
        }
        ethernet.nameservers.addresses = over(&wanted.nameservers, &had.nameservers);
        ethernet.nameservers.search.extend(over(&wanted.search_domain, &had.search_domain));
        network.version = 2;
        network.ethernets.insert(nic.clone(), ethernet);
    }
    let sets_dns = wanted.nameservers.value().is_some() || wanted.search_domain.value().is_some();
    if network.ethernets.is_empty() && sets_dns {
        let why = "name servers and a search domain are set on a NIC, so name one";
        return Err(Failure::invalid("spec.cloud_init.addresses", why));
    }
    Ok(Document::of(network, NETWORK_HEADER))
}

/// The NICs that the network document is to name. With no document cloud-init gives the first one DHCP, and with
/// one it configures only those that are named, so the first is named too.
fn addresses<'a>(
    had: &CloudInit,
    wanted: &CloudInit,
    interfaces: &'a [Interface],
) -> Result<Vec<(&'a Interface, Address)>, Failure> {
    let is_unknown = |nic: &&String| wanted.addresses[*nic] != Patch::Null && find(interfaces, nic).is_none();
    if let Some(nic) = wanted.addresses.keys().find(is_unknown) {
        let path = format!("spec.cloud_init.addresses.{nic}");
        return Err(Failure::invalid(path, "the VM has no NIC of this name"));
    }
    let dhcp = Address { ip: "dhcp".to_owned().into(), ..Address::default() };
    let (mut named, mut fallback) = (Vec::new(), None);
    for (position, interface) in interfaces.iter().enumerate() {
        let old = had.addresses.get(&interface.name).and_then(Patch::value);
        let implied = (position == 0 && had.addresses.is_empty()).then_some(&dhcp);
        match (wanted.addresses.get(&interface.name), old) {
            (Some(Patch::Value(new)), _) => {
                named.push((interface, merged(new, old.or(implied).unwrap_or(&Address::default()))));
            }
            (None | Some(Patch::Absent), Some(old)) => named.push((interface, old.clone())),
            _ if position == 0 && old.or(implied).is_some() => fallback = Some((interface, dhcp.clone())),
            _ => {}
        }
    }
    named.extend(fallback.filter(|_| !named.is_empty()));
    Ok(named)
}

fn merged(new: &Address, old: &Address) -> Address {
    Address {
        ip: Patch::observed(over(&new.ip, &old.ip)),
        gateway: Patch::observed(over(&new.gateway, &old.gateway)),
        ip6: Patch::observed(over(&new.ip6, &old.ip6)),
        gateway6: Patch::observed(over(&new.gateway6, &old.gateway6)),
    }
}

fn render_ethernet(address: &Address) -> Ethernet {
    let (ip, ip6) = (address.ip.value().cloned(), address.ip6.value().cloned());
    let gateways =
        [address.gateway.value().copied().map(IpAddr::V4), address.gateway6.value().copied().map(IpAddr::V6)];
    let routes = DEFAULT_ROUTES.into_iter().zip(gateways).filter(|(_, via)| via.is_some());
    Ethernet {
        dhcp4: ip.as_deref() == Some("dhcp"),
        dhcp6: ip6.as_deref() == Some("dhcp"),
        accept_ra: ip6.as_deref() == Some("auto"),
        addresses: ip.into_iter().chain(ip6).filter(|ip| ip.contains('/')).collect(),
        routes: routes.map(|(to, via)| Route { to: to.to_owned(), via, ..Route::default() }).collect(),
        ..Ethernet::default()
    }
}

fn over<T: Clone>(new: &Patch<T>, old: &Patch<T>) -> Option<T> {
    new.as_ref().over(old.value()).cloned()
}
