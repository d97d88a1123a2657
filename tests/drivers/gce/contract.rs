//! Requests and the table of features against Google's discovery documents, and the example against the code.

use std::{collections::BTreeSet, fs, sync::LazyLock};

use regex::bytes::Regex;
use serde_json::{Value, json};
use vmjobs_drivers::gce::version::{FEATURES, Version};
use vmjobs_sim::LoggedRequest;
use vmjobs_tests::{
    conformance::{World, apply},
    needs,
};

use super::world::Cloud;

/// v1, then beta.
static DOCUMENTS: LazyLock<Option<[Value; 2]>> = LazyLock::new(|| {
    let folder = needs::spec("gce")?;
    Some(["v1", "beta"].map(|version| {
        serde_json::from_slice(&fs::read(folder.join(format!("compute.{version}.json"))).unwrap()).unwrap()
    }))
});

/// Our copies of the documents leave out some resources. These are the paths of their v1 methods that we read.
const OTHER_READS: [&str; 9] = [
    "projects/{project}/global/images",
    "projects/{project}/global/networks",
    "projects/{project}/regions/{region}/subnetworks",
    "projects/{project}/global/images/{image}",
    "projects/{project}/global/images/family/{family}",
    "projects/{project}/regions/{region}/addresses",
    "projects/{project}/global/networks/{network}",
    "projects/{project}/regions/{region}/subnetworks/{subnetwork}",
    "projects/{project}",
];

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

pub fn check(request: &LoggedRequest) {
    let is_to_compute_engine = !["/token", "/v3/effectiveTags"].contains(&request.path.as_str());
    if let Some(Err(flaw)) =
        DOCUMENTS.as_ref().filter(|_| is_to_compute_engine).map(|documents| conforms(documents, request))
    {
        panic!("{flaw}: {request:?}");
    }
}

fn conforms(documents: &[Value; 2], request: &LoggedRequest) -> Result<(), String> {
    let served = |document: &Value| request.path[1..].strip_prefix(document["servicePath"].as_str().unwrap());
    let (document, path) =
        documents.iter().find_map(|document| Some((document, served(document)?))).ok_or("no such version")?;
    let fills = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && template
                .split('/')
                .zip(path.split('/'))
                .all(|(part, given)| part.starts_with('{') || part == given)
    };
    if request.method == "GET" && OTHER_READS.into_iter().any(fills) {
        return Ok(());
    }
    let last = path.rsplit('/').next().unwrap();
    let fits = |method: &&Value| {
        let template = method["path"].as_str().unwrap();
        (template.ends_with('}') || template.ends_with(last))
            && method["httpMethod"] == request.method
            && fills(template)
    };
    let mut methods = entries(&document["resources"])
        .flat_map(|(_, resource)| entries(&resource["methods"]))
        .map(|(_, method)| method);
    let method = methods.find(fits).ok_or("no such method")?;

    let url = reqwest::Url::parse(&format!("query:?{}", request.query)).unwrap();
    let in_query = |(_, parameter): &(&String, &Value)| parameter["location"] == "query";
    for (name, parameter) in entries(&method["parameters"]).filter(in_query) {
        // Google does not require a request id, but we do.
        if (parameter["required"] == true || name == "requestId")
            && url.query_pairs().all(|(given, _)| given != *name)
        {
            return Err(format!("{name} is missing"));
        }
    }
    for (name, text) in url.query_pairs() {
        let parameter = method["parameters"].get(&*name).ok_or(format!("no parameter {name}"))?;
        let value =
            if parameter["type"] == "string" { json!(text) } else { text.parse().unwrap_or_default() };
        fits_schema(document, parameter, &value, &name)?;
    }
    if !request.write {
        return Ok(());
    }
    for (part, given) in method["path"].as_str().unwrap().split('/').zip(path.split('/')).skip(4) {
        fits_pattern(&method["parameters"][part.trim_matches(['{', '}'])], given, part)?;
    }
    match (request.body.as_str(), method.get("request")) {
        ("", _) => Ok(()),
        (_, None) => Err("takes no body".into()),
        (body, Some(schema)) => fits_schema(document, schema, &serde_json::from_str(body).unwrap(), "body"),
    }
}

fn resolved<'a>(document: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"].as_str().map_or(schema, |name| &document["schemas"][name])
}

fn fits_pattern(schema: &Value, text: &str, at: &str) -> Result<(), String> {
    static COMPILED: std::sync::Mutex<Vec<Regex>> = std::sync::Mutex::new(Vec::new());
    let Some(pattern) = schema["pattern"].as_str().map(|pattern| format!("^(?-u:{pattern})$")) else {
        return Ok(());
    };
    let mut compiled = COMPILED.lock().unwrap();
    if compiled.iter().all(|regex| regex.as_str() != pattern) {
        compiled.push(Regex::new(&pattern).unwrap());
    }
    compiled
        .iter()
        .any(|regex| regex.as_str() == pattern && regex.is_match(text.as_bytes()))
        .then_some(())
        .ok_or(format!("{at} does not fit"))
}

fn fits_schema(document: &Value, schema: &Value, value: &Value, at: &str) -> Result<(), String> {
    let schema = resolved(document, schema);
    match (schema["type"].as_str().unwrap(), value) {
        ("object", Value::Object(fields)) => fields.iter().try_for_each(|(name, field)| {
            match (schema["properties"].get(name), schema.get("additionalProperties")) {
                // In a patch, this removes an entry of a map.
                (None, Some(_)) if field.is_null() => Ok(()),
                (Some(inner), _) | (None, Some(inner)) => {
                    fits_schema(document, inner, field, &format!("{at}.{name}"))
                }
                (None, None) => Err(format!("no field {at}.{name}")),
            }
        }),
        ("array", Value::Array(items)) => {
            items.iter().try_for_each(|item| fits_schema(document, &schema["items"], item, at))
        }
        ("string", Value::String(text))
            if schema["enum"].as_array().is_none_or(|known| known.contains(value)) =>
        {
            fits_pattern(schema, text, at)
        }
        ("any", _) | ("boolean", Value::Bool(_)) | ("integer", Value::Number(_)) => Ok(()),
        _ => Err(format!("{at} does not fit")),
    }
}

#[test]
fn the_check_of_requests_finds_each_kind_of_flaw() {
    let Some(documents) = DOCUMENTS.as_ref() else { return };
    let flaw = |version: &str, rest: &str, query: &str, body: Value| {
        let path = format!("/compute/{version}/projects/p/zones/z/{rest}");
        let request = LoggedRequest {
            method: "POST".into(),
            path,
            query: query.into(),
            body: body.to_string(),
            write: true,
            status: None,
        };
        conforms(documents, &request).err().unwrap_or_default()
    };
    let (scheduling, id) = ("instances/a/setScheduling", "requestId=1");
    assert_eq!(flaw("beta", scheduling, id, json!({"maintenanceInterval": "PERIODIC"})), "");
    assert_eq!(
        flaw("v1", scheduling, id, json!({"maintenanceInterval": "PERIODIC"})),
        "no field body.maintenanceInterval"
    );
    assert_eq!(
        flaw("beta", scheduling, id, json!({"maintenanceInterval": "NEVER"})),
        "body.maintenanceInterval does not fit"
    );
    assert_eq!(flaw("v1", scheduling, "", json!({})), "requestId is missing");
    assert_eq!(flaw("v1", scheduling, "requestId=1&force=true", json!({})), "no parameter force");
    assert_eq!(flaw("v1", "instances/a/patchPartnerMetadata", id, json!({})), "no such method");
    assert_eq!(flaw("v1", "disks/a/resize", id, json!({"sizeGb": 10})), "body.sizeGb does not fit");
    assert_eq!(flaw("v1", "disks/A/resize", id, json!({})), "{disk} does not fit");
}

/// Adds each settable field below `ours` that `theirs` lacks as `path`, and each such value as `path=VALUE`.
fn only_in(documents: [&Value; 2], ours: &Value, theirs: &Value, path: &str, found: &mut BTreeSet<String>) {
    let (ours, theirs) = (resolved(documents[0], ours), resolved(documents[1], theirs));
    let values = |schema: &Value| schema["enum"].as_array().cloned().unwrap_or_default();
    let new = values(ours).into_iter().filter(|value| !values(theirs).contains(value));
    found.extend(new.map(|value| format!("{path}={}", value.as_str().unwrap())));
    if ours["type"] == "array" {
        only_in(documents, &ours["items"], &theirs["items"], &format!("{path}.*"), found);
    }
    let settable = |(_, field): &(&String, &Value)| {
        field["readOnly"] != true
            && !field["description"].as_str().unwrap_or_default().to_lowercase().contains("output only")
    };
    for (name, field) in entries(&ours["properties"]).filter(settable) {
        let path = format!("{path}.{name}").trim_start_matches('.').to_owned();
        match theirs["properties"].get(name) {
            Some(twin) => only_in(documents, field, twin, &path, found),
            None => drop(found.insert(path)),
        }
    }
}

#[test]
fn the_table_of_features_is_exactly_what_the_two_documents_differ_in() {
    let Some([v1, beta]) = DOCUMENTS.as_ref() else { return };
    for (version, documents) in [(Version::Beta, [beta, v1]), (Version::V1, [v1, beta])] {
        let (instance, mut differences) = (json!({"$ref": "Instance"}), BTreeSet::new());
        only_in(documents, &instance, &instance, "", &mut differences);
        let listed = FEATURES
            .iter()
            .filter(|feature| feature.version == version && !feature.only_to_update)
            .flat_map(|feature| match feature.values {
                [] => vec![feature.path.to_owned()],
                values => values.iter().map(|value| format!("{}={value}", feature.path)).collect(),
            });
        assert_eq!(listed.collect::<BTreeSet<_>>(), differences);
    }

    // The rest of the table: output fields that a method only in beta writes.
    let methods = |document: &'static Value| &document["resources"]["instances"]["methods"];
    let new_methods = entries(methods(beta)).filter(|(name, _)| methods(v1).get(name).is_none());
    let bodies: Vec<_> = new_methods.filter_map(|(_, method)| method["request"].get("$ref")).collect();
    let written =
        |(_, field): &(&String, &Value)| field["readOnly"] == true && bodies.contains(&&field["$ref"]);
    let fields =
        entries(&beta["schemas"]["Instance"]["properties"]).filter(written).map(|(name, _)| name.as_str());
    let listed = FEATURES.iter().filter(|feature| feature.only_to_update).map(|feature| feature.path);
    assert_eq!(listed.collect::<BTreeSet<_>>(), fields.collect());
}

#[test]
fn the_page_names_every_field_that_chooses_a_version() {
    let page = fs::read_to_string(needs::repository().join("docs/drivers/gce.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("v1 or beta")).unwrap();
    for field in FEATURES.iter().filter_map(|feature| feature.field) {
        assert!(section.contains(&format!("`{}`", field.trim_start_matches("gce."))), "{field}");
    }
}

#[tokio::test]
async fn the_example_runs_and_then_changes_nothing() {
    let file = fs::read(needs::repository().join("docs/examples/gce.yaml")).unwrap();
    let (jobs, cloud) = (vmjobs_tests::conformance::jobs_in(&file), Cloud::empty().await);
    let first = apply(&*cloud.platform(), &jobs[0]).await.success();
    assert_eq!(first.resource.unwrap().addresses.len(), 2);
    assert!(cloud.instance()["machineType"].as_str().unwrap().ends_with("/n2-custom-4-8192"));
    assert!(!apply(&*cloud.platform(), &jobs[0]).await.success().changed);
}
