//! Requests against the table of calls taken from the vendor's SDK, and the docs against the code.

use std::{fs, sync::LazyLock};

use serde_json::{Value, json};
use vmjobs_drivers::dynamix::unverified;
use vmjobs_sim::LoggedRequest;
use vmjobs_tests::{
    conformance::{World, apply},
    needs,
};

use super::world::Cloud;

static TABLE: LazyLock<Option<Value>> = LazyLock::new(|| {
    let mut table: Value =
        serde_json::from_slice(&fs::read(needs::spec("dynamix/endpoints.json")?).unwrap()).unwrap();
    // The table leaves out the SDK's groups for images and resource groups, and most of that for disks.
    table["endpoints"]["image/get"] =
        json!({"parameters": {"imageId": {"type": "integer", "required": true}}});
    table["endpoints"]["rg/get"] = json!({"parameters": {"rgId": {"type": "integer", "required": true}}});
    table["endpoints"]["disks/limitIO"] = json!({"parameters": {
        "diskId": {"type": "integer", "required": true}, "total_iops_sec": {"type": "integer"},
        "total_bytes_sec": {"type": "integer"},
    }});
    // These are from Deckhouse's client for platform 4.6, or assumed as the driver's page says.
    table["endpoints"]["storage_policy/list"] = json!({"method": "GET", "parameters": {}});
    for call in ["kvmx86/create", "compute/clone", "compute/diskAdd", "compute/redeploy"] {
        table["endpoints"][call]["parameters"]["storage_policy_id"] = json!({"type": "integer"});
    }
    Some(table)
});

pub fn check(request: &LoggedRequest) {
    if let Some(flaw) = TABLE.as_ref().and_then(|table| flaw(table, request)) {
        panic!("{flaw}: {request:?}");
    }
}

fn flaw(table: &Value, request: &LoggedRequest) -> Option<String> {
    let call = request.path.trim_start_matches("/restmachine/cloudapi/");
    let endpoint = match call {
        "/v1/oauth/access_token" => &table["auth"]["sso"],
        "user/authenticate" => &table["auth"]["legacy"],
        _ => &table["endpoints"][call],
    };
    let method = endpoint["method"].as_str().unwrap_or("POST");
    let Some(parameters) =
        endpoint["parameters"].as_object().filter(|_| request.method == method && request.query.is_empty())
    else {
        return Some("no such call".into());
    };
    let form = reqwest::Url::parse(&format!("form:?{}", request.body)).unwrap();
    let given: Vec<_> = form.query_pairs().filter(|(name, _)| name != "authkey").collect();
    // `check` leaves out every parameter, which is harmless only where the call needs one.
    if given.is_empty() && request.write {
        return parameters
            .values()
            .all(|rule| rule["required"] != true)
            .then(|| "it needs no parameter".into());
    }
    let has = |name: &str| given.iter().any(|(given, _)| given == name);
    let listed = |list: &Value, text: &str| list.as_array().is_some_and(|list| list.contains(&text.into()));
    let excused = |name: &str| name == "imageId" && has(unverified::WITHOUT_BOOT_DISK);
    if let Some((name, _)) =
        parameters.iter().find(|(name, rule)| rule["required"] == true && !has(name) && !excused(name))
    {
        return Some(format!("{name} is missing"));
    }
    let newer = &table["unverified"];
    let fits = |name: &str, value: &str| {
        let allowed = [&newer["allowed"][name], &endpoint["parameters"][name]["allowed"]]
            .into_iter()
            .find(|list| list.is_array());
        let typed = match endpoint["parameters"][name]["type"].as_str() {
            None => listed(&newer["parameters"][call], name),
            Some("integer") => value.parse::<i64>().is_ok(),
            Some("boolean") => value.parse::<bool>().is_ok(),
            Some("json:object") => serde_json::from_str::<serde_json::Map<_, _>>(value).is_ok(),
            Some("array<json:request.Interface>") if value != "[]" => {
                let nic: Value = serde_json::from_str(value).unwrap_or_default();
                let known = |key: &String| {
                    key == unverified::MTU || table["models"]["request.Interface"].get(key).is_some()
                };
                nic["netId"].is_u64()
                    && nic["netType"].is_string()
                    && nic.as_object().unwrap().keys().all(known)
            }
            Some(_) => true,
        };
        typed && allowed.is_none_or(|list| listed(list, value))
    };
    given.iter().find(|(name, value)| !fits(name, value)).map(|(name, _)| format!("{name} does not fit"))
}

#[test]
fn the_check_of_requests_finds_each_kind_of_flaw() {
    let Some(table) = TABLE.as_ref() else { return };
    let flaw = |call: &str, body: &str| {
        let (method, path) = ("POST".into(), format!("/restmachine/cloudapi/compute/{call}"));
        flaw(
            table,
            &LoggedRequest {
                method,
                path,
                query: String::new(),
                body: body.into(),
                write: true,
                status: None,
            },
        )
    };
    assert_eq!(flaw("resize", "computeId=1&cpu=2"), None);
    assert_eq!(flaw("grow", "computeId=1").unwrap(), "no such call");
    assert_eq!(flaw("resize", "cpu=2").unwrap(), "computeId is missing");
    assert_eq!(flaw("resize", "computeId=1&cpus=2").unwrap(), "cpus does not fit");
    assert_eq!(flaw("resize", "computeId=1&cpu=two").unwrap(), "cpu does not fit");
    assert_eq!(flaw("userGrant", "computeId=1&userName=a&accesstype=W").unwrap(), "accesstype does not fit");
}

#[test]
fn the_page_names_every_unverified_wire_name() {
    let page = fs::read_to_string(needs::repository().join("docs/drivers/dynamix.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("What is unverified")).unwrap();
    for name in unverified::ALL {
        assert!(section.contains(&format!("`{name}`")), "{name}");
    }
}

#[tokio::test]
async fn the_example_runs_and_then_changes_nothing() {
    let file = fs::read(needs::repository().join("docs/examples/dynamix.yaml")).unwrap();
    let (jobs, cloud) = (vmjobs_tests::conformance::jobs_in(&file), Cloud::empty().await);
    let first = apply(&*cloud.platform(), &jobs[0]).await.success();
    assert_eq!(first.resource.unwrap().addresses, ["10.20.0.15"]);
    assert_eq!(cloud.compute()["techStatus"], "STARTED");
    assert!(!apply(&*cloud.platform(), &jobs[0]).await.success().changed);
}
