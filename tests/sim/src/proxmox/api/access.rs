//! Logging in, and asking what one may do.

use serde_json::{Map, Value, json};

use super::Call;
use crate::proxmox::{Release, Sim, error::Result, model::property::Kind, params::Params};

const STANDARD_PATHS: [&str; 8] =
    ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];

pub(in crate::proxmox) fn log_in(sim: &Sim, params: &Params) -> Result<Value> {
    let text = Kind::Text(64);
    params.allow(&[
        ("username", text),
        ("password", Kind::ANY),
        ("realm", text),
        ("otp", text),
        ("new-format", Kind::Flag),
    ])?;
    let (mut user, password): (String, String) = (params.required("username")?, params.required("password")?);
    if let Some(realm) = params.get("realm").filter(|_| !user.contains('@')) {
        user = format!("{user}@{realm}");
    }
    let cluster = &mut *sim.cluster();
    let (ticket, csrf) = cluster.access.log_in(&user, &password, cluster.now(), &mut cluster.dice)?;
    Ok(json!({"data": {"username": user, "ticket": ticket, "CSRFPreventionToken": csrf, "cap": {}}}))
}

pub fn permissions(call: &Call) -> Result<Value> {
    call.params.allow(&[("path", Kind::ANY), ("userid", Kind::ANY)])?;
    let subject = match call.params.get("userid") {
        Some(other) if !call.caller.owns(other) => {
            call.caller.require("/access", &["Sys.Audit"])?;
            call.sim.cluster().access.caller(other)
        }
        Some(own) => call.sim.cluster().access.caller(own),
        None => call.caller.clone(),
    };
    let exists = |privilege: &&String| match call.sim.options.release {
        Release::V9 => *privilege != "VM.Monitor",
        Release::V8 => !privilege.starts_with("VM.GuestAgent"),
        _ => !privilege.starts_with("VM.GuestAgent") && *privilege != "SDN.Use",
    };
    let on = |path: &str| {
        let held = subject.privileges(path).into_iter().flatten().filter(exists);
        (path.to_owned(), held.map(|name| (name.clone(), json!(1))).collect::<Map<_, _>>())
    };
    Ok(match call.params.get("path") {
        Some(path) => [on(path)].into_iter().collect(),
        None => {
            let paths = STANDARD_PATHS.into_iter().chain(subject.acl.keys().map(String::as_str));
            paths.map(on).filter(|(_, held)| !held.is_empty()).collect()
        }
    })
}
