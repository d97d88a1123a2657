//! User data. The platform takes it once, as a mapping, and may give it back in another spelling.
//!
//! No message here quotes any of it.

use serde_json::{Map, Value, json};
use vmjobs_engine::changes;
use vmjobs_schemas::{Change, Failure, Sensitive, VmSpec, spec::CloudInit};

use crate::dynamix::model::Compute;

/// The JSON that `cloud_init` comes to, unless it is empty.
pub fn userdata(spec: &VmSpec) -> Result<Option<String>, Failure> {
    let data = wanted(spec)?;
    Ok((!data.is_empty()).then(|| Value::from(data).to_string()))
}

/// Whether the spec asks for other user data than the compute has.
pub fn differs(spec: &VmSpec, compute: &Compute) -> Result<bool, Failure> {
    let raw = spec.cloud_init.value().and_then(|init| init.user_data.value());
    if spec.cloud_init.is_absent() || raw == Some(&compute.userdata) {
        return Ok(false);
    }
    Ok(Some(wanted(spec)?) != parse(compute.userdata.expose()))
}

/// A clone has its source's user data, and no call takes that away. So the job has to give the same.
pub fn require_own_login(spec: &VmSpec, source: &Compute) -> Result<(), Failure> {
    let has_none = parse(source.userdata.expose()).is_some_and(|data| data.is_empty());
    if has_none || !(spec.cloud_init.is_absent() || differs(spec, source)?) {
        return Ok(());
    }
    let why = format_args!(
        "a clone would have the login and user data of {}; give the same `cloud_init` if that is meant",
        source.summary.name
    );
    Err(Failure::unsupported("params.from", why))
}

/// What creating a compute with this spec changes, though no state shows it.
pub fn unseen(spec: &VmSpec) -> Vec<Change> {
    let Some(init) = spec.cloud_init.value() else { return Vec::new() };
    let hidden = |_| Sensitive::from(Sensitive::HIDDEN);
    let (password, user_data) = (init.password.as_ref().map(hidden), init.user_data.as_ref().map(hidden));
    changes((), json!({"cloud_init": CloudInit { password, user_data, ..init.clone() }}))
}

fn wanted(spec: &VmSpec) -> Result<Map<String, Value>, Failure> {
    let Some(init) = spec.cloud_init.value() else { return Ok(Map::new()) };
    let Some(raw) = init.user_data.value() else { return Ok(cloud_config(init)) };
    // To YAML a script's first line is a comment, and the rest may happen to be a mapping.
    parse(raw.expose()).filter(|_| !raw.expose().starts_with("#!")).ok_or_else(|| {
        let why = "the platform takes only a mapping in YAML or JSON, such as a cloud-config, and no script";
        Failure::invalid("spec.cloud_init.user_data", why)
    })
}

fn parse(text: &str) -> Option<Map<String, Value>> {
    // Otherwise the file mode `0644` would become the decimal number 644.
    let options = serde_saphyr::options! { leading_zero_numbers_as_strings: true };
    let data = serde_json::from_str(text).or_else(|_| serde_saphyr::from_str_with_options(text, options));
    match data.ok()? {
        Value::Object(data) => Some(data),
        Value::Null => Some(Map::new()),
        _ => None,
    }
}

/// What the simple fields come to.
fn cloud_config(init: &CloudInit) -> Map<String, Value> {
    let (keys, password) = (init.ssh_keys.value(), init.password.value());
    let mut account = Map::new();
    account.extend(keys.map(|keys| ("ssh_authorized_keys".into(), json!(keys))));
    let Some(user) = init.user.value() else {
        account.extend(password.map(|password| ("password".into(), json!(password))));
        return account;
    };
    account.extend(password.map(|password| ("plain_text_passwd".into(), json!(password))));
    let fixed = [
        ("name", json!(user)),
        ("lock_passwd", json!(password.is_none())),
        ("sudo", json!("ALL=(ALL) NOPASSWD:ALL")),
    ];
    account.extend(fixed.map(|(name, value)| (name.to_owned(), value)));
    Map::from_iter([("users".into(), json!([account]))])
}
