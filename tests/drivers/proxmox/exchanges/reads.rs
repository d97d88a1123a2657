//! The answers to reads, each judged by a job whose result depends on it.

use serde_json::{Value, json};
use vmjobs_engine::{Fault, Finding};
use vmjobs_schemas::{Code, Outcome, Power};
use vmjobs_tests::conformance::{apply, job};

use super::{super::script::call, Stage};

/// One recorded answer, given in place of the usual one.
struct Reading<'a> {
    stage: &'a Stage,
    line: usize,
    data: &'a Value,
}

impl Reading<'_> {
    /// The dry run of a job, which has to ask for the path that ends in `end`.
    async fn run(&self, end: &'static str, more: &[(&'static str, usize)], mut fields: Value) -> Outcome {
        self.stage.play(&[&[(end, self.line)], more].concat());
        fields["dry_run"] = true.into();
        let finished = apply(&*self.stage.server.driver(), &job(fields)).await;
        assert!(
            self.stage.server.was_asked_for(end) && finished.attempts == 1,
            "line {}: {finished:?}",
            self.line
        );
        finished.outcome
    }

    async fn read(&self, end: &'static str) -> Outcome {
        self.run(end, &[], json!({"vm": 100, "action": "read"})).await
    }

    /// Of a new VM, with the id 100 free unless `end` says otherwise.
    async fn create(&self, end: &'static str, params: Value, spec: Value) -> Outcome {
        let empty = [("/nextid", 7), ("/resources?type=vm", 5)];
        self.run(end, &empty, json!({"vm": "new", "action": "create", "params": params, "spec": spec})).await
    }

    fn rows(&self) -> impl Iterator<Item = &Value> {
        self.data.as_array().into_iter().flatten()
    }

    fn has_staged_row(&self) -> bool {
        self.rows().any(|row| row.get("pending").or(row.get("delete")).is_some())
    }

    #[track_caller]
    fn expect<T: PartialEq + std::fmt::Debug>(&self, found: T, expected: T) {
        assert_eq!(found, expected, "line {}", self.line);
    }
}

fn code(outcome: &Outcome) -> Option<Code> {
    outcome.error.as_ref().map(|error| error.code)
}

/// `None` for a call that the driver never makes.
pub async fn read(stage: &Stage, line: usize, path: &[&str]) -> Option<&'static str> {
    let it = Reading { stage, line, data: &stage.line(line)["body"]["data"] };
    match path {
        ["nodes", _, "qemu", _, rest @ ..] => of_vm(&it, rest).await?,
        _ => of_cluster(&it, path).await?,
    }
    Some("reads")
}

async fn of_vm(it: &Reading<'_>, path: &[&str]) -> Option<()> {
    let status = it.stage.line(it.line)["status"].as_u64()?;
    match (path, status) {
        (["pending"] | ["status", "current"], 400..) => {
            let end = if path.len() == 1 { "/pending" } else { "/status/current" };
            let read = json!({"vm": 100, "action": "read"});
            if status == 403 {
                it.expect(code(&it.run(end, &[], read).await), Some(Code::PermissionDenied));
            } else {
                // The VM was there, and is deleted.
                let (driver, job) = (it.stage.server.driver(), job(read));
                it.stage.play(&[]);
                apply(&*driver, &job).await.success();
                it.stage.play(&[(end, it.line), ("/nextid", 7)]);
                it.expect(apply(&*driver, &job).await.failure().code, Code::NotFound);
            }
        }
        (["pending"], _) => configuration(it).await,
        (["status", "current"], _) => {
            let power = match it.data["qmpstatus"].as_str()? {
                "running" => Power::Running,
                "stopped" => Power::Stopped,
                _ => Power::Paused,
            };
            let resource = it.read("/status/current").await.resource?;
            it.expect(
                (resource.power, resource.details.get("ha")),
                (Some(power), it.data["ha"].get("state")),
            );
        }
        (["agent", _], _) => {
            let expected = Vec::from_iter((status == 200).then(|| "192.0.2.77".to_owned()));
            it.expect(it.read("/network-get-interfaces").await.resource?.addresses, expected);
        }
        (["cloudinit"], _) => it.expect(it.read("/cloudinit").await.reboot_required, it.has_staged_row()),
        (["snapshot"], _) => {
            for name in it.rows().filter_map(|row| row["name"].as_str()) {
                let delete = json!({"vm": 100, "action": "delete_snapshot", "params": {"snapshot": name}});
                it.expect(it.run("/snapshot", &[], delete).await.changed, name != "current");
            }
        }
        (["snapshot", name, "config"], _) => {
            let rollback = json!({"vm": 100, "action": "rollback", "params": {"snapshot": name}});
            let changes = it.run("/config", &[], rollback).await.changes;
            it.expect(
                &changes.iter().find(|change| change.path == "cloud_init.user")?.to,
                &it.data["ciuser"],
            );
        }
        (["feature"], _) => {
            let snapshot = json!({"vm": 100, "action": "snapshot", "params": {"snapshot": "new"}});
            it.expect(code(&it.run("/feature", &[], snapshot).await), Some(Code::InvalidState));
        }
        _ => return None,
    }
    Some(())
}

/// The state has what the rows have, and as a spec it plans nothing.
async fn configuration(it: &Reading<'_>) {
    let outcome = it.read("/pending").await;
    let value = |key: &str| {
        let row = it.rows().find(|row| row["key"] == key)?;
        row.get("pending").unwrap_or(&row["value"]).as_str()
    };
    let (state, resource) = (outcome.state.unwrap(), outcome.resource.unwrap());
    it.expect(outcome.reboot_required, it.has_staged_row());
    it.expect(
        (resource.name.as_deref(), resource.details.get("lock").and_then(Value::as_str)),
        (value("name"), value("lock")),
    );
    it.expect(state["description"].as_str(), value("description"));
    let memory: vmjobs_schemas::Size = state["memory"].as_str().unwrap().parse().unwrap();
    it.expect((memory.bytes() >> 20).to_string().as_str(), value("memory").unwrap_or("512"));
    for slot in ["scsi0", "scsi1", "sata0"] {
        let size =
            value(slot).and_then(|disk| disk.split(',').find_map(|option| option.strip_prefix("size=")));
        it.expect(state["disks"][slot]["size"].as_str().map(|size| size.trim_end_matches("iB")), size);
    }
    let bridge =
        value("net0").and_then(|nic| nic.split(',').find_map(|option| option.strip_prefix("bridge=")));
    it.expect(state["nics"]["net0"]["network"].as_str(), bridge);

    let again = it.run("/pending", &[], json!({"vm": 100, "action": "update", "spec": state})).await;
    // The NIC that could not be connected is staged on a bridge that does not exist.
    let refusal = (bridge == Some("vmbr9")).then_some(Code::NotFound);
    it.expect((code(&again), again.steps), (refusal, Vec::new()));
}

async fn of_cluster(it: &Reading<'_>, path: &[&str]) -> Option<()> {
    let (stage, exchange, none) = (it.stage, it.stage.line(it.line), json!({}));
    let on = |storage| json!({"disks": {"scsi0": {"size": "1GiB", "storage": storage}}});
    match (path, exchange["status"].as_u64()?) {
        (["version"], 401) => {
            stage.play(&[("/permissions", it.line)]);
            let ping = stage.server.driver().ping().await;
            it.expect(matches!(ping, Err(Fault::Down(failure)) if failure.code == Code::Unauthorized), true);
        }
        (["version"] | ["access", _] | ["nodes"], _) => {
            let is_barred = *it.data == none;
            stage.play(&[("/permissions", if is_barred { it.line } else { 2 })]);
            let findings = stage.server.driver().check().await;
            for good in ["Proxmox VE 9.2.11 accepts root@pam", "node pve1 is online"] {
                it.expect(findings.contains(&Finding::Good(good.into())), true);
            }
            it.expect(findings.iter().any(|finding| matches!(finding, Finding::Problem(_))), is_barred);
            if path == ["nodes"] {
                for spec in [json!({"cpu": {"cores": 3}}), json!({"memory": "24GiB"})] {
                    it.expect(code(&it.create("/nodes", none.clone(), spec).await), Some(Code::NoCapacity));
                }
            }
        }
        (["cluster", "resources"], _) if exchange["params"]["type"] == "storage" => {
            it.expect(code(&it.create("/resources?type=storage", none, on("qcow")).await), None);
        }
        (["cluster", "resources"] | ["nodes", _, "qemu"], _) => {
            stage.play(&[(if path[0] == "cluster" { "/resources?type=vm" } else { "/pve1/qemu" }, it.line)]);
            let listed = stage.server.driver().list().await.unwrap();
            let found = listed.iter().map(|vm| (vm.subject.as_str(), vm.labels["team"].as_str()));
            it.expect(found.collect::<Vec<_>>(), it.rows().map(|_| ("a1", "web")).collect());
        }
        (["cluster", "nextid"], status) => {
            let params = exchange["params"].get("vmid").map_or(none.clone(), |id| json!({"id": id}));
            let outcome = it.create("/nextid", params, none).await;
            match status {
                200 => it.expect(outcome.steps, vec![format!("create {} on pve1", it.data.as_str()?)]),
                400 => it.expect(code(&outcome), Some(Code::AlreadyExists)),
                _ => it.expect(code(&outcome), Some(Code::PlatformError)),
            }
        }
        (["nodes", _, "storage"], _) => {
            it.expect(code(&it.create("/storage", none.clone(), on("files")).await), None);
            it.expect(code(&it.create("/storage", none, on("nope")).await), Some(Code::NotFound));
        }
        (["nodes", _, "storage", _, "content"], _) => {
            let image = it.data[0]["volid"].as_str().unwrap_or("nope:import/tiny.qcow2");
            let expected = match it.data[0]["content"].as_str() {
                Some("import") => None,
                Some(_) => Some(Code::InvalidSpec),
                None => Some(Code::NotFound),
            };
            it.expect(code(&it.create("/content", none, json!({"image": image})).await), expected);
        }
        (["nodes", _, "network"], _) => {
            for (bridge, expected) in [("vmbr1", None), ("vmbr9", Some(Code::NotFound))] {
                let spec = json!({"nics": {"net0": {"network": bridge}}});
                it.expect(code(&it.create("/network", none.clone(), spec).await), expected);
            }
        }
        (["nodes", _, "tasks"], _) => {
            stage.play(&[("/tasks", it.line)]);
            let mut step =
                json!({"id": 100, "node": "pve1", "uid": null, "write": {"kind": "create", "edit": {}}});
            stage
                .server
                .driver()
                .prepare(&mut step, &call(&job(json!({"vm": 100, "action": "read"}))))
                .await
                .unwrap();
            it.expect(&step["before"]["witness"], &it.data[0]["upid"]);
            it.expect(step["before"]["since"].as_i64(), it.data[0]["starttime"].as_i64().or(Some(0)));
        }
        (["pools"], _) => {
            let spec = json!({"proxmox": {"pool": exchange["params"].get("poolid")?}});
            it.expect(code(&it.create("/pools", none, spec).await), None);
        }
        _ => return None,
    }
    Some(())
}
