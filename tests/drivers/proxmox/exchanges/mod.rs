//! The driver reads each reply that it could meet among 545 exchanges with a real Proxmox VE 9.2. A server gives it that
//! reply, and other recorded ones for whatever else it asks. An exchange goes by its line in the recording.

mod reads;
mod writes;

use std::collections::BTreeMap;

use serde_json::Value;
use vmjobs_tests::needs;

use super::script::{Script, Server};

/// An answer to each of the driver's reads, by the end of its path. VM 100 runs.
const USUAL: [(&str, usize); 20] = [
    ("/firewall/options", 364),
    ("/version", 1),
    ("/permissions", 2),
    ("/nodes", 3),
    ("/ticket", 4),
    ("/resources?type=storage", 6),
    ("/resources?type=vm", 21),
    ("/nextid", 249),
    ("/content", 8),
    ("/tasks", 9),
    ("/log", 283),
    ("/pve1/qemu", 22),
    ("/pending", 23),
    ("/status/current", 26),
    ("/network-get-interfaces", 28),
    ("/cloudinit", 29),
    ("/snapshot", 116),
    ("/config", 126),
    ("/storage", 342),
    ("/network", 344),
];

struct Stage {
    recording: Vec<Value>,
    server: Server,
}

impl Stage {
    fn line(&self, line: usize) -> &Value {
        &self.recording[line - 1]
    }

    /// Answers with these lines, and otherwise as usual.
    fn play(&self, lines: &[(&'static str, usize)]) {
        let script: Script =
            lines.iter().chain(&USUAL).map(|(end, line)| (*end, self.line(*line).clone())).collect();
        self.server.play(script);
    }
}

#[tokio::test]
async fn every_reply_of_a_real_9_2_that_the_driver_could_meet_is_understood() {
    let Some(path) = needs::spec("proxmox/exchanges-9.2.jsonl") else { return };
    let recording = std::fs::read_to_string(path).unwrap();
    let recording = recording.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let stage = Stage { recording, server: Server::start().await };
    let driver = stage.server.driver();

    let mut counts = BTreeMap::<&str, usize>::new();
    for (line, exchange) in (1..).zip(&stage.recording) {
        let text = |field: &str| exchange[field].as_str().unwrap();
        let path: Vec<_> = text("path").split('/').skip(1).collect();
        let kind = match (text("method"), &path[..]) {
            ("GET", ["nodes", _, "tasks", upid, "status"]) => {
                writes::task(&stage, &*driver, line, upid).await
            }
            ("GET", ["nodes", _, "tasks", upid, "log"]) => writes::log(&stage, &*driver, line, upid).await,
            ("GET", _) | (_, ["access", "ticket"]) => reads::read(&stage, line, &path).await,
            (_, ["nodes", _, rest @ ..]) => writes::write(&stage, &*driver, line, rest).await,
            _ => None,
        };
        *counts.entry(kind.unwrap_or("of others")).or_default() += 1;
    }
    let expected = [("logs", 29), ("of others", 45), ("reads", 81), ("tasks", 151), ("writes", 239)];
    assert_eq!(counts, expected.into(), "the manual gives these numbers");
}
