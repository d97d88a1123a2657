//! Every route and every action, by each kind of client acting for Bob, against what is Ann's.

use futures::future::join_all;
use serde_json::{Value, json};
use vmjobs_schemas::Action;

use super::{Host, ending, for_later, job};
use crate::api::{
    access::from_guest,
    rig::{Reply, send, with},
    routes_by_client::assert_has_every_route,
};

/// In the order of the columns below. The last may name any owner or none.
const KINDS: [&str; 4] =
    ["owners = ['bob']", "owners = ['bob', 'eve']\noperator = true", "owners = ['*']", ""];

/// Ann has the job and the batch `hers`, and `web-1`. `open` needs no client, and `public` no owner.
const ROUTES: &str = "
    METHOD ROUTE                       customer reseller panel service
    GET    /v1/me                      200      200      200   200     public
    GET    /v1/targets                 200      200      200   200     public
    GET    /v1/jobs                    200      200      200   200
    GET    /v1/jobs?key={key}          200      200      200   200
    GET    /v1/jobs?vm={vm}            200      200      200   200
    GET    /v1/jobs?batch={id}         200      200      200   200
    GET    /v1/jobs?client=admin       200      200      200   200
    GET    /v1/jobs?status=queued      200      200      200   200
    GET    /v1/jobs/{key}              404      404      404   404
    GET    /v1/jobs/ann%09{key}        404      404      404   404
    GET    /v1/jobs/{key}/result       404      404      404   404
    GET    /v1/jobs/{key}/context      404      404      404   404
    POST   /v1/jobs/{key}/abandon      403      404      403   403
    POST   /v1/jobs/{key}/cancel       404      404      404   404
    POST   /v1/jobs/{key}/retry        403      404      403   403
    POST   /v1/jobs/{key}/resolve      403      404      403   403
    POST   /v1/jobs/{key}/undo         404      404      404   404
    GET    /v1/results                 200      200      200   200
    GET    /v1/vms                     200      200      200   200
    GET    /v1/vms?label=customer      200      200      200   200
    GET    /v1/targets/{name}/vms      200      200      200   200
    GET    /v1/targets/{name}/vms/{vm} 404      404      404   404
    GET    /v1/targets/{name}/vms/{vm}/history 404 404   404   404
    GET    /v1/schedules               403      403      403   400
    POST   /v1/compare                 200      200      200   200
    POST   /v1/targets/{name}/pause    403      403      403   403
    POST   /v1/targets/{name}/resume   403      403      403   403
    POST   /v1/targets/{name}/forget   403      403      403   403
    GET    /v1/workers                 403      403      403   403
    GET    /v1/status                  200      200      200   200     public
    GET    /v1/batches?state=paused    200      200      200   200
    GET    /v1/targets/{name}/nodes    403      403      403   400
    GET    /v1/targets/{name}/nodes/{node}/drain 403 403 403   403
    POST   /v1/targets/{name}/nodes/{node}/cordon 403 403 403  403
    POST   /v1/targets/{name}/nodes/{node}/uncordon 403 403 403 403
    GET    /v1/batches                 200      200      200   200
    GET    /v1/batches/{id}            404      404      404   404
    POST   /v1/batches/{id}/resume     403      404      403   403
    POST   /v1/batches/{id}/cancel     403      404      403   403
    POST   /v1/batches/{id}/undo       403      404      403   403
    GET    /v1/dead                    403      403      403   403
    POST   /v1/dead/replay             403      403      403   403
    POST   /v1/dead/delete             403      403      403   403
    GET    /v1/events                  200      200      200   200
    POST   /v1/jobs                    400      400      400   400
    GET    /                           open
    GET    /openapi.json               open
    GET    /asyncapi.json              open
    GET    /healthz                    open
    GET    /readyz                     open
    GET    /metrics                    open
";

/// `key` and `vm` fill the route. A job that is submitted comes `after` that key.
async fn ask(host: &Host, row: &[&str], (key, vm): (&str, &str), owner: Option<&str>) -> Reply {
    let path = row[1]
        .replace("{key}", key)
        .replace("{id}", key)
        .replace("{vm}", vm)
        .replace("{name}", "lab")
        .replace("{node}", "pve2");
    let request = host.client.request(row[0].parse().unwrap(), &path).query(&[("owner", owner)]);
    let body = match row[1] {
        route if route.ends_with("undo") => json!({}),
        "/v1/compare" => {
            json!({"target": "lab", "vm": "101", "action": "update", "spec": {"labels": {"customer": "bob"}}})
        }
        "/v1/jobs" => json!({"key": "new", "target": "lab", "vm": "web-2", "action": "read", "after": [key]}),
        _ => json!({"as": "failed"}),
    };
    send(if row[0] == "POST" { request.json(&body) } else { request }).await
}

#[tokio::test]
async fn no_route_shows_or_changes_what_is_another_owners() {
    let rows: Vec<Vec<_>> =
        ROUTES.trim().lines().skip(1).map(|line| line.split_whitespace().collect()).collect();
    let try_kind = async |(kind, rights): (usize, &str)| {
        let host = Host::with_client(rights).await;
        let mut events = host.client.events("?owner=bob").await;
        // Where it may, the same client has acted for her.
        let hers = if kind < 2 { &host.admin } else { &host.client };
        hers.submit(with(for_later(job("ann", "hers", "web-1", "reset")), json!({"batch": {"id": "hers"}})))
            .await
            .expect(202);
        hers.run(with(job("ann", "hers-done", "web-1", "read"), json!({"batch": {"id": "hers-done"}}))).await;
        let plain = host.lab.site.plain().await;
        plain.publish(job("ann", "hers-invalid", "web-1", "rebot").to_string(), from_guest()).await;
        plain.result("hers-invalid").await;
        host.client.run(job("bob", "his", "web-2", "read")).await;
        let heard = events.until_result("his").await;
        assert!(heard.iter().all(|event| event["data"]["owner"] == "bob"), "{heard:#?}");

        for row in rows.iter().filter(|row| row[2] != "open") {
            let reply = ask(&host, row, ("hers", "web-1"), Some("bob")).await;
            let (answer, case) = (reply.body.to_string(), format!("{row:?} with `{rights}`: {}", reply.body));
            assert_eq!(reply.status.to_string(), row[2 + kind], "{case}");
            if reply.status == 200 {
                assert!(
                    !["hers", "\"ann\"", "web-1", "web-3"].iter().any(|word| answer.contains(word)),
                    "{case}"
                );
            } else {
                let absent = ask(&host, row, ("none", "web-0"), Some("bob")).await.body.to_string();
                assert_eq!(answer.replace("hers", "none").replace("web-1", "web-0"), absent, "{case}");
            }
            if kind < 2 {
                ask(&host, row, ("hers", "web-1"), Some("ann")).await.refused(403, "forbidden");
            }
            if (kind == 1 || kind == 2) && row.last() != Some(&"public") {
                ask(&host, row, ("hers", "web-1"), None).await.refused(403, "forbidden");
            }
        }
        assert_eq!(host.admin.get("/v1/jobs/hers?owner=ann").await.expect(200)["status"], "queued");
        assert_eq!(host.admin.get("/v1/batches/hers?owner=ann").await.expect(200)["state"], "running");
        assert_has_every_route(&host.admin, &rows).await;
    };
    join_all(KINDS.into_iter().enumerate().map(try_kind)).await;
}

/// What each action needs, and its code on a VM that is not the owner's.
fn actions() -> Value {
    let (snapshot, image) =
        (json!({"params": {"snapshot": "old"}}), json!({"spec": {"image": "tpl-debian"}}));
    json!({
        "create": [image, "already_exists"],
        "ensure": [image, "already_exists"],
        "clone": [{"params": {"from": "web-2"}}, "already_exists"],
        "update": [{"spec": {"description": "mine"}}, "not_found"],
        "rebuild": [image, "not_found"],
        "delete": [{"params": {"force": true}}, "not_found"],
        "read": [{}, "not_found"],
        "start": [{}, "not_found"],
        "stop": [{}, "not_found"],
        "reboot": [{}, "not_found"],
        "reset": [{}, "not_found"],
        "pause": [{}, "not_found"],
        "resume": [{}, "not_found"],
        "snapshot": [snapshot, "not_found"],
        "rollback": [snapshot, "not_found"],
        "delete_snapshot": [snapshot, "not_found"],
        "migrate": [{"params": {"node": "pve3"}}, "not_found"],
        "backup": [{}, "not_found"],
        "restore_backup": [{"params": {"backup": "latest"}}, "not_found"],
        "delete_backup": [{"params": {"keep": 1}}, "not_found"],
        "set_password": [{"params": {"user": "root", "password": "his own"}}, "not_found"],
        "move_disk": [{"params": {"disk": "scsi0", "storage": "local-lvm"}}, "not_found"],
        "delete_disk": [{"params": {"disk": "ceph:vm-101-disk-0"}}, "not_found"],
        // Proxmox has no bin of deleted VMs.
        "restore": [{}, "unsupported"],
    })
}

/// Jobs that would copy `vm`, or the volume `disk`, to a VM of Bob's.
fn copies(vm: &str, disk: &str) -> [Value; 7] {
    let second_disk = json!({"disks": {"scsi5": {"image": disk}}});
    [
        json!({"vm": "new", "action": "clone", "params": {"from": vm}}),
        json!({"vm": "new", "action": "restore_backup", "params": {"from": vm, "backup": "latest"}}),
        json!({"vm": "web-2", "action": "update", "spec": {"cdroms": {"ide3": {"image": disk}}}}),
        json!({"vm": "new", "action": "create", "spec": {"image": vm}}),
        json!({"vm": "new", "action": "ensure", "spec": {"image": disk}}),
        json!({"vm": "web-2", "action": "rebuild", "spec": {"image": disk}}),
        json!({"vm": "web-2", "action": "update", "spec": second_disk}),
    ]
}

#[tokio::test]
async fn no_action_reaches_another_owners_vm_over_http_or_amqp() {
    let actions = actions();
    let try_kind = async |(kind, rights): (usize, &str)| {
        let host = Host::with_client(rights).await;
        let plain = host.lab.site.plain().await;
        // The parts of a result that could tell of a VM.
        let run = async |over_amqp: bool, more: &Value| {
            let key = uuid::Uuid::new_v4().to_string();
            let job = with(job("bob", &key, "", ""), more.clone());
            let result = if over_amqp {
                plain.publish(job.to_string(), from_guest()).await;
                plain.result(&key).await
            } else {
                host.client.run(job).await
            };
            assert_eq!((&result["owner"], &result["changed"]), (&json!("bob"), &json!(false)), "{result:#}");
            json!({"error": result["error"], "state": result["state"], "resource": result["resource"], "warnings": result["warnings"]})
        };

        for over_amqp in [false, true] {
            for action in Action::ALL.iter().map(ToString::to_string) {
                let (needs, code) = (&actions[&action][0], &actions[&action][1]);
                assert!(code.is_string(), "the table lacks `{action}`");
                let on = async |vm: &str| {
                    run(over_amqp, &with(needs.clone(), json!({"vm": vm, "action": action}))).await
                };
                // Ann's by name, hers by id, and nobody's, in turn.
                let vm = ["web-1", "104", "web-3", "web-4"][kind];
                let vm = if code == "already_exists" && vm == "104" { "web-4" } else { vm };
                let found = on(vm).await;
                assert_eq!(
                    [&found["error"]["code"], &found["state"], &found["resource"]],
                    [code, &Value::Null, &Value::Null],
                    "{action}"
                );
                if code != "already_exists" {
                    let absent = if vm == "104" { "999" } else { "web-0" };
                    assert_eq!(found.to_string().replace(vm, absent), on(absent).await.to_string());
                }
            }

            let disk =
                host.lab.sim.volumes(101).into_keys().find(|volume| volume.contains("disk-0")).unwrap();
            let no_disk = disk.replace("101", "999");
            for (hers, absent) in copies("web-1", &disk).iter().zip(&copies("web-0", &no_disk)) {
                let (found, absent) = (
                    run(over_amqp, hers).await["error"].take(),
                    run(over_amqp, absent).await["error"].take(),
                );
                assert_eq!(found["code"], "not_found", "{hers}");
                assert_eq!(
                    found.to_string().replace("web-1", "web-0").replace(&disk, &no_disk),
                    absent.to_string()
                );
            }
        }

        let (as_ann, as_nobody) = (
            job("ann", "as-ann", "web-1", "stop"),
            json!({"key": "as-nobody", "target": "lab", "vm": "web-1", "action": "stop"}),
        );
        let expected = [
            (as_ann, ["forbidden", "forbidden"].as_slice()),
            (as_nobody, &["not_found", "forbidden", "forbidden"]),
        ];
        for (job, code) in expected.iter().filter_map(|(job, codes)| Some((job, codes.get(kind)?))) {
            plain.publish(job.to_string(), from_guest()).await;
            let result = plain.result(job["key"].as_str().unwrap()).await;
            assert_eq!(ending(&result), *code);
            assert_ne!(result["owner"], "ann", "she would see the rejection");
        }
        assert_eq!(host.lab.sim.controls.effects.attempts(), []);
    };
    join_all(KINDS.into_iter().enumerate().map(try_kind)).await;
}
