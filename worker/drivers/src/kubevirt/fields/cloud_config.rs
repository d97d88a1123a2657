//! The two documents that cloud-init's simple fields become.
//!
//! Each is a header and one line of JSON, which is YAML too. The header tells them from documents
//! that somebody else wrote, which a job never edits.

use std::net::IpAddr;

use serde_json::{Value, json};
use vmjobs_schemas::spec::{Address, CloudInit};
use vmjobs_schemas::{Failure, Patch};

use super::cloud_init::Document;
use super::nics::{INTERFACES, read_mac};
use crate::kube::object::{apply_plain, get, items, named, set, text, typed};

const USER_HEADER: &str = "#cloud-config\n# Written by vmjobs.\n";
const NETWORK_HEADER: &str = "# Written by vmjobs.\n";
const DEFAULT_ROUTES: [&str; 2] = ["0.0.0.0/0", "::/0"];

/// The contents of a document that is ours, or that does not exist yet.
fn contents(document: &Document, header: &str) -> Option<Value> {
    match document {
        Document::None => Some(json!({})),
        Document::Text(text) => {
            serde_json::from_str(text.strip_prefix(header)?).ok().filter(Value::is_object)
        }
        Document::Opaque => None,
    }
}

fn document(contents: &Value, header: &str) -> Document {
    if *contents == json!({}) { Document::None } else { Document::Text(format!("{header}{contents}\n")) }
}

/// What of the user document is never read back: all of somebody else's, and the password in ours.
pub fn hidden_parts(user: Document) -> [Document; 2] {
    match contents(&user, USER_HEADER) {
        Some(ours) => [Document::None, typed(&ours["password"]).map_or(Document::None, Document::Text)],
        None => [user, Document::None],
    }
}

pub fn parse(user: &Document, network: &Document) -> CloudInit {
    let user = contents(user, USER_HEADER).unwrap_or_default();
    CloudInit {
        user: Patch::observed(typed(&user["user"])),
        ssh_keys: Patch::observed(typed(&user["ssh_authorized_keys"])),
        ..parse_network(&contents(network, NETWORK_HEADER).unwrap_or_default())
    }
}

fn parse_network(network: &Value) -> CloudInit {
    let mut settings = CloudInit::default();
    for (nic, card) in network["ethernets"].as_object().into_iter().flatten() {
        let word = |flag: &str, word: &str| (card[flag] == true).then(|| word.to_owned());
        let fixed = |six: bool| {
            items(&card["addresses"]).iter().map(text).find(|ip| ip.contains(':') == six).map(str::to_owned)
        };
        let via = |to: &str| {
            items(&card["routes"]).iter().find(|route| route["to"] == to).map(|route| &route["via"])
        };
        let address = Address {
            ip: Patch::observed(word("dhcp4", "dhcp").or(fixed(false))),
            gateway: Patch::observed(via(DEFAULT_ROUTES[0]).and_then(typed)),
            ip6: Patch::observed(word("dhcp6", "dhcp").or(word("accept-ra", "auto")).or(fixed(true))),
            gateway6: Patch::observed(via(DEFAULT_ROUTES[1]).and_then(typed)),
        };
        settings.addresses.insert(nic.clone(), address.into());
        settings.nameservers = Patch::observed(typed(&card["nameservers"]["addresses"]));
        settings.search_domain = Patch::observed(typed(&card["nameservers"]["search"][0]));
    }
    settings
}

/// The user and network documents once `wanted` is applied, for a VM with the cards of `template`.
pub fn render(
    current: &[Document; 2],
    wanted: Option<&CloudInit>,
    template: &Value,
) -> Result<[Document; 2], Failure> {
    let wanted = &wanted.cloned().unwrap_or_default();
    Ok([render_user(&current[0], wanted)?, render_network(&current[1], wanted, template)?])
}

fn render_user(current: &Document, wanted: &CloudInit) -> Result<Document, Failure> {
    let sets = wanted.user.value().is_some()
        || wanted.password.value().is_some()
        || wanted.ssh_keys.value().is_some();
    let mut user = match (&wanted.user_data, contents(current, USER_HEADER)) {
        (Patch::Value(raw), _) if raw.expose().is_empty() => return Ok(Document::None),
        (Patch::Value(raw), _) => return Ok(Document::Text(raw.expose().to_owned())),
        (_, Some(ours)) => ours,
        (Patch::Null, None) => json!({}),
        (Patch::Absent, None) if !sets => return Ok(current.clone()),
        (Patch::Absent, None) => {
            let why = "this VM has user data of its own; give `user_data` whole, or `user_data: null` to replace it";
            return Err(Failure::unsupported("cloud_init", why));
        }
    };
    apply_plain(&mut user, &["user"], wanted.user.as_ref());
    apply_plain(&mut user, &["password"], wanted.password.as_ref());
    apply_plain(&mut user, &["ssh_authorized_keys"], wanted.ssh_keys.as_ref());
    let expiry = user.get("password").map(|_| json!({"expire": false}));
    set(&mut user, &["chpasswd"], expiry);
    Ok(document(&user, USER_HEADER))
}

/// This is done anew for every change, since the document names cards by their MAC addresses.
fn render_network(current: &Document, wanted: &CloudInit, template: &Value) -> Result<Document, Failure> {
    let Some(had) = contents(current, NETWORK_HEADER).as_ref().map(parse_network) else {
        if wanted.addresses.is_empty() && wanted.nameservers.is_absent() && wanted.search_domain.is_absent() {
            return Ok(current.clone());
        }
        return Err(Failure::unsupported("cloud_init.addresses", "this VM has network data of its own"));
    };
    let interfaces = get(template, &INTERFACES);
    let nameservers: Option<Vec<IpAddr>> = over(&wanted.nameservers, &had.nameservers);
    let search = over(&wanted.search_domain, &had.search_domain).map(|domain| vec![domain]);
    let mut network = json!({});
    for nic in had.addresses.keys().chain(wanted.addresses.keys()) {
        let path = format!("cloud_init.addresses.{nic}");
        let old = had.addresses.get(nic).and_then(Patch::value).cloned().unwrap_or_default();
        let (new, interface) = match (wanted.addresses.get(nic), named(interfaces, nic)) {
            (Some(Patch::Null), _) | (None, None) => continue,
            (_, None) => return Err(Failure::invalid(path, "the VM has no card of this name")),
            (new, Some(interface)) => (new.and_then(Patch::value).cloned().unwrap_or_default(), interface),
        };
        let mut card = render_card(&new, &old);
        match read_mac(&interface["macAddress"]) {
            Some(mac) => set(&mut card, &["match", "macaddress"], mac),
            None if items(interfaces).len() == 1 => set(&mut card, &["match", "name"], "e*"),
            None => {
                return Err(Failure::invalid(
                    path,
                    "the guest tells several cards apart by `mac`, and this one has none",
                ));
            }
        }
        set(&mut card, &["nameservers", "addresses"], json!(nameservers));
        set(&mut card, &["nameservers", "search"], search.clone());
        set(&mut network, &["version"], 2);
        set(&mut network, &["ethernets", nic], card);
    }
    if network == json!({})
        && (wanted.nameservers.value().is_some() || wanted.search_domain.value().is_some())
    {
        return Err(Failure::invalid(
            "cloud_init.addresses",
            "name servers and a search domain are set on a card, so name one",
        ));
    }
    Ok(document(&network, NETWORK_HEADER))
}

fn render_card(new: &Address, old: &Address) -> Value {
    let (ip, ip6) = (over(&new.ip, &old.ip), over(&new.ip6, &old.ip6));
    let gateways = [json!(over(&new.gateway, &old.gateway)), json!(over(&new.gateway6, &old.gateway6))];
    let routes = DEFAULT_ROUTES.iter().zip(gateways).filter(|(_, via)| !via.is_null());
    let routes: Vec<Value> = routes.map(|(to, via)| json!({"to": to, "via": via})).collect();
    let fixed: Vec<&str> = ip.iter().chain(&ip6).map(String::as_str).filter(|ip| ip.contains('/')).collect();
    let mut card = json!({});
    for (flag, mode, word) in [("dhcp4", &ip, "dhcp"), ("dhcp6", &ip6, "dhcp"), ("accept-ra", &ip6, "auto")] {
        set(&mut card, &[flag], (mode.as_deref() == Some(word)).then_some(true));
    }
    set(&mut card, &["addresses"], super::unless_empty(fixed));
    set(&mut card, &["routes"], super::unless_empty(routes));
    card
}

fn over<T: Clone>(new: &Patch<T>, old: &Patch<T>) -> Option<T> {
    new.as_ref().over(old.value()).cloned()
}
