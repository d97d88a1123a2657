//! Every route against every kind of client.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::process::Command;
use vmjobs_tests::needs;

use super::rig::{Api, CLIENTS, Lab, output_of, scheduled, send, with};

/// Each request is about a job or a batch on `lab`, or `lab` itself. `nobody` sends no token, `wrong` one
/// that is no client's, and `local` calls a worker that has no clients. The others are in [`CLIENTS`].
const TABLE: &str = "
    METHOD ROUTE                     nobody wrong viewer portal tenant oncall admin local
    GET    /v1/me                    401    401   200    200    200    200    200   200
    POST   /v1/jobs                  401    401   403    202    403    403    202   202
    POST   /v1/compare               401    401   403    200    403    403    200   200
    GET    /v1/jobs                  401    401   200    200    200    200    200   200
    GET    /v1/jobs?target=lab       401    401   200    200    403    200    200   200
    GET    /v1/jobs/{key}            401    401   200    200    404    200    200   200
    GET    /v1/jobs/{key}/result     401    401   202    202    404    202    202   202
    GET    /v1/jobs/{key}/context    401    401   200    200    404    200    200   200
    POST   /v1/jobs/{key}/abandon    401    401   403    403    404    200    200   200
    POST   /v1/jobs/{key}/cancel     401    401   403    403    404    200    200   200
    POST   /v1/jobs/{key}/retry      401    401   403    403    404    200    200   200
    POST   /v1/jobs/{key}/resolve    401    401   403    403    404    200    200   200
    POST   /v1/jobs/{key}/undo       401    401   403    403    404    200    200   200
    GET    /v1/results               401    401   200    200    200    200    200   200
    GET    /v1/targets               401    401   200    200    200    200    200   200
    GET    /v1/targets/{name}/vms    401    401   200    200    403    200    200   200
    GET    /v1/targets/{name}/vms/{vm} 401  401   200    200    403    200    200   200
    GET    /v1/targets/{name}/vms/{vm}/history 401 401 200 200  403    200    200   200
    GET    /v1/schedules             401    401   200    200    200    200    200   200
    GET    /v1/vms                   401    401   200    200    200    200    200   200
    POST   /v1/targets/{name}/pause  401    401   403    403    403    200    200   200
    POST   /v1/targets/{name}/resume 401    401   403    403    403    200    200   200
    POST   /v1/targets/{name}/forget 401    401   403    403    403    409    409   409
    GET    /v1/status                401    401   200    200    200    200    200   200
    GET    /v1/workers               401    401   403    403    200    200    200   200
    GET    /v1/targets/{name}/nodes  401    401   200    200    403    200    200   200
    GET    /v1/targets/{name}/nodes/{node}/drain 401 401 403 403 403   200    200   200
    POST   /v1/targets/{name}/nodes/{node}/cordon 401 401 403 403 403  200    200   200
    POST   /v1/targets/{name}/nodes/{node}/uncordon 401 401 403 403 403 200   200   200
    GET    /v1/batches               401    401   200    200    200    200    200   200
    GET    /v1/batches/{id}          401    401   200    200    404    200    200   200
    POST   /v1/batches/{id}/resume   401    401   403    403    404    200    200   200
    POST   /v1/batches/{id}/cancel   401    401   403    403    404    200    200   200
    POST   /v1/batches/{id}/undo     401    401   403    403    404    200    200   200
    GET    /v1/dead                  401    401   403    403    403    403    200   200
    POST   /v1/dead/replay           401    401   403    403    403    403    200   200
    POST   /v1/dead/delete           401    401   403    403    403    403    200   200
    GET    /v1/events                401    401   200    200    200    200    200   200
    GET    /v1/events?target=lab     401    401   200    200    403    200    200   200
    GET    /                         200    200   200    200    200    200    200   200
    GET    /openapi.json             200    200   200    200    200    200    200   200
    GET    /asyncapi.json            200    200   200    200    200    200    200   200
    GET    /healthz                  200    200   200    200    200    200    200   200
    GET    /readyz                   200    200   200    200    200    200    200   200
    GET    /metrics                  200    200   200    200    200    200    200   200
";

const PROBES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

fn table() -> (Vec<&'static str>, Vec<Vec<&'static str>>) {
    let mut rows = TABLE.trim().lines().map(|line| line.split_whitespace().collect());
    (rows.next().unwrap(), rows.collect())
}

fn body(route: &str, name: &str) -> Value {
    match route {
        "/v1/jobs" => scheduled(&format!("new-{name}")),
        "/v1/compare" => json!({"target": "lab", "vm": "web-1", "action": "update", "spec": {}}),
        "/v1/dead/replay" | "/v1/dead/delete" => json!({"all": true}),
        _ if route.ends_with("undo") => json!({}),
        _ => json!({"as": "failed"}),
    }
}

#[tokio::test]
async fn every_route_answers_every_kind_of_client_as_its_rights_say() {
    let (with_clients, without) = tokio::join!(Lab::start(CLIENTS), Lab::start(""));
    let (clients, rows) = table();
    let column = async |(column, client): (usize, &&str)| {
        let (lab, _, api) = if *client == "local" { &without } else { &with_clients };
        let (admin, caller) =
            (api.by("admin"), if *client == "nobody" { api.clone() } else { api.by(client) });
        admin.submit(with(scheduled(client), json!({"batch": {"id": client}}))).await.expect(202);
        let doubt = format!("doubt-{client}");
        lab.put_in_doubt(with(scheduled(&doubt), json!({"vm": "web-2"}))).await;

        for row in &rows {
            let (method, route) = (row[0], row[1]);
            let key = if route.ends_with("resolve") { &doubt } else { *client };
            let path = route
                .replace("{key}", key)
                .replace("{id}", client)
                .replace("{name}", "lab")
                .replace("{node}", "pve2")
                .replace("{vm}", "web-1");
            let request = caller.request(method.parse().unwrap(), &path);
            let reply =
                send(if method == "POST" { request.json(&body(route, client)) } else { request }).await;
            assert_eq!(reply.status.to_string(), row[column], "{method} {route} by {client}: {}", reply.body);
        }
        let may_operate = ["oncall", "admin", "local"].contains(client);
        for (key, untouched) in [(*client, "queued"), (&doubt, "in_doubt")] {
            let status = &admin.get(&format!("/v1/jobs/{key}")).await.expect(200)["status"];
            assert_eq!(status != untouched, may_operate, "{client} left {key} {status}");
        }
    };
    futures::future::join_all(clients.iter().enumerate().skip(2).map(column)).await;

    assert_has_every_route(&without.2, &rows).await;
}

/// Each row begins with a method and a route.
pub async fn assert_has_every_route(api: &Api, rows: &[Vec<&str>]) {
    let document = api.get("/openapi.json").await.expect(200);
    let mut untried = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        untried.extend(
            methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    untried.retain(|route| !rows.iter().any(|row| row[..2].join(" ") == *route));
    assert!(untried.is_empty(), "the table lacks {untried:?}");
}

#[tokio::test]
async fn with_no_clients_only_the_probes_answer_a_request_on_somebody_elses_behalf() {
    let (_lab, _worker, api) = Lab::start("").await;
    for (header, value) in [
        ("host", "rebound.example"),
        ("host", "127.0.0.1.example"),
        ("origin", "https://site.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("x-forwarded-for", "192.0.2.1"),
    ] {
        for row in table().1 {
            let request = api.request(row[0].parse().unwrap(), row[1]).header(header, value);
            let expected = if PROBES.contains(&row[1]) { 200 } else { 403 };
            assert_eq!(send(request).await.status, expected, "{} with {header}: {value}", row[1]);
        }
    }
    let from_dashboard =
        api.request(reqwest::Method::POST, "/v1/targets/lab/pause").header("origin", &api.url);
    assert_eq!(
        send(from_dashboard.header("sec-fetch-site", "same-origin")).await.expect(200)["paused_by"],
        "local"
    );
}

#[tokio::test]
async fn with_no_clients_only_the_probes_answer_another_user_of_the_machine() {
    const NOBODY: u32 = 65534;
    let Some(()) = needs::optional("root", nix::unistd::geteuid().is_root().then_some(())) else { return };
    let (_lab, _worker, api) = Lab::start("").await;
    for row in table().1 {
        let mut curl = Command::new("curl");
        curl.uid(NOBODY).gid(NOBODY).current_dir("/").args(["-qsSg", "--noproxy", "*", "--max-time", "60"]);
        curl.args(["--write-out", "%{http_code}", "--request", row[0], &format!("{}{}", api.url, row[1])]);
        let answer = output_of(&mut curl).await;
        if PROBES.contains(&row[1]) {
            assert!(answer.ends_with("200"), "{}: {answer}", row[1]);
        } else {
            assert!(answer.ends_with("403") && answer.contains("another user"), "{}: {answer}", row[1]);
        }
    }
    assert_eq!(api.get("/v1/me").await.expect(200)["name"], "local");
}
