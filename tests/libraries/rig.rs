//! What every language's client is put through.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokio::process::Command;
use vmjobs_tests::{
    needs::{self, repository},
    wait::{until, within},
};

use crate::api::rig::{Api, CLIENTS, Lab, Receiver, output_of, reset, with};

pub const TOKEN: &str = "test-token-of-admin";
pub const VMS: [&str; 4] = ["web-1", "web-2", "web-3", "web-4"];

/// The folder that `tests/libraries/install` fills.
pub fn tools() -> Option<PathBuf> {
    needs::tools("libraries", "libraries")
}

/// A command that reaches loopback directly, and leaves no files beside its scripts.
pub fn command(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(folder).envs([
        ("NO_PROXY", "*"),
        ("PYTHONDONTWRITEBYTECODE", "1"),
        ("VMJOBS_TOKEN", TOKEN),
    ]);
    command
}

/// Copies what a folder of the repository holds, with the files that its links lead to.
pub async fn copy(folder: &str, to: &Path) {
    output_of(Command::new("cp").arg("-RL").arg(repository().join(folder).join(".")).arg(to)).await;
}

/// A request that a worker has signed, as JSON with its `secret`, `headers` and `body`.
pub async fn signed_webhook() -> String {
    let secret = "whsec_dGhlIG9sZCBzZWNyZXQgb2YgdGhpcyB0ZXN0";
    let (mut lab, receiver) = (Lab::new("").await, Receiver::start(|_, _| Some(204)).await);
    lab.site.set("webhooks.billing.url", &*receiver.url).set("webhooks.billing.secret", secret);
    let worker = lab.site.worker().await;
    Api::of(&worker).run(with(reset("signed", "web-1"), json!({"metadata": {"name": "Zoë"}}))).await;
    let (headers, body) = until("the webhook", async || receiver.received().pop()).await;
    let headers: Value =
        headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    json!({"secret": secret, "headers": headers, "body": str::from_utf8(&body).unwrap()}).to_string()
}

/// `client` gets the URLs of three workers, and resets each of [`VMS`] twice, side by side. The worker that it is
/// waiting on is killed in each round.
pub async fn assert_survives_killed_workers(client: impl AsyncFnOnce(String)) {
    let lab = Lab::new(CLIENTS).await;
    let (first, second, third) = tokio::join!(lab.site.worker(), lab.site.worker(), lab.site.worker());
    let urls = [&*first.url, &second.url, &third.url].join(",");
    let rounds = [first, second].map(|worker| (worker, VMS.map(|_| lab.sim.controls.tasks.hold_next())));
    let killing = async {
        for (worker, tasks) in rounds {
            for task in &tasks {
                within("every reset of the round to start", task.started()).await;
            }
            worker.kill().await;
        }
    };
    within("every call to return", async { tokio::join!(client(urls), killing) }).await;
    assert_eq!(VMS.map(|vm| lab.effects(vm)), [["reset"; 2]; 4]);
}
