//! `gce.service_account`. Google stores neither `default` nor a short scope as it is given.

use std::collections::BTreeSet;

use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::gce::{self, GceSpec},
};

use super::values::block;
use crate::gce::{
    model::{Instance, ServiceAccount},
    seen::Related,
};

const DEFAULT: &str = "default";
/// The short names that gcloud takes, where they are not the last part of the scope's URL.
const ALIASES: [(&str, &str); 18] = [
    ("compute-ro", "compute.readonly"),
    ("compute-rw", "compute"),
    ("logging-write", "logging.write"),
    ("monitoring-read", "monitoring.read"),
    ("monitoring-write", "monitoring.write"),
    ("service-control", "servicecontrol"),
    ("service-management", "service.management.readonly"),
    ("sql", "sqlservice"),
    ("sql-admin", "sqlservice.admin"),
    ("storage-full", "devstorage.full_control"),
    ("storage-ro", "devstorage.read_only"),
    ("storage-rw", "devstorage.read_write"),
    ("trace", "trace.append"),
    ("trace-append", "trace.append"),
    ("trace-ro", "trace.readonly"),
    ("useraccounts-ro", "cloud.useraccounts.readonly"),
    ("useraccounts-rw", "cloud.useraccounts"),
    ("userinfo-email", "userinfo.email"),
];

pub fn show(instance: &Instance, gce: &mut GceSpec) {
    let account = instance.service_accounts.first().filter(|account| !account.email.is_empty());
    gce.service_account = Patch::observed(account.map(|account| gce::ServiceAccount {
        email: account.email.clone(),
        scopes: Some(account.scopes.clone()).filter(|scopes| !scopes.is_empty()),
    }));
}

pub fn asks_for_default(spec: &VmSpec) -> bool {
    block(spec).service_account.value().is_some_and(|account| account.email == DEFAULT)
}

pub fn apply(spec: &VmSpec, related: &Related, instance: &mut Instance) -> Result<(), Failure> {
    let asked = match &block(spec).service_account {
        Patch::Absent => return Ok(()),
        Patch::Null => {
            instance.service_accounts.clear();
            return Ok(());
        }
        Patch::Value(asked) => asked,
    };
    let held = instance.service_accounts.first();
    let email = match (&related.default_account, held) {
        _ if asked.email != DEFAULT => &asked.email,
        (Some(default), _) => default,
        // The project may not be read, so the form of the address has to serve.
        (None, Some(held)) if held.email.ends_with("-compute@developer.gserviceaccount.com") => &held.email,
        (None, _) => &asked.email,
    };
    let scopes: BTreeSet<_> = match (&asked.scopes, held) {
        (Some(scopes), _) => scopes.iter().map(|scope| url_of(scope)).collect::<Result<_, _>>()?,
        (None, Some(held)) => held.scopes.iter().cloned().collect(),
        (None, None) => [url_of("cloud-platform")?].into(),
    };
    if held.is_none_or(|held| held.email != *email || scopes != held.scopes.iter().cloned().collect()) {
        let (email, scopes) = (email.clone(), scopes.into_iter().collect());
        instance.service_accounts = vec![ServiceAccount { email, scopes, ..ServiceAccount::default() }];
    }
    Ok(())
}

fn url_of(scope: &str) -> Result<String, Failure> {
    if [DEFAULT, "gke-default"].contains(&scope) {
        let why = format_args!("`{scope}` is gcloud's name for several scopes; list them");
        return Err(Failure::invalid("spec.gce.service_account.scopes", why));
    }
    let name = ALIASES.iter().find(|(alias, _)| *alias == scope).map_or(scope, |(_, name)| name);
    Ok(if scope.contains('/') { scope.into() } else { format!("https://www.googleapis.com/auth/{name}") })
}
