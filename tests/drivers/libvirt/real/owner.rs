//! A guest, as its owner sees it over SSH.

use std::{process::Stdio, time::Duration};

use serde_json::Value;
use tokio::process::Command;

use super::{Lab, patiently};

#[derive(Clone)]
pub struct Owner<'a> {
    pub lab: &'a Lab,
    /// The host to log in from, since only that reaches a guest behind its NAT.
    pub from: &'a str,
    pub user: &'a str,
    pub key: &'a str,
    pub address: String,
}

/// The one address in a job's result.
pub fn address_in(result: &Value) -> String {
    let addresses = &result["resource"]["addresses"];
    assert!(addresses[1].is_null(), "{addresses}");
    addresses[0].as_str().unwrap_or_else(|| panic!("no address in {result:#}")).into()
}

impl Owner<'_> {
    /// Waits until the guest lets its owner in, and cloud-init has ended with no error.
    pub async fn await_boot(&self) {
        // Each poll of `cloud-init status` would cost an emulated guest many seconds.
        let result = "/run/cloud-init/result.json";
        let result = self.until(&format!("until [ -e {result} ]; do sleep 1; done; cat {result}")).await;
        let result: Value = serde_json::from_str(&result).unwrap();
        assert_eq!(result["v1"]["errors"].as_array().map(Vec::len), Some(0), "{result}");
    }

    /// Runs `script` again and again until it succeeds.
    pub async fn until(&self, script: &str) -> String {
        let attempt = async || {
            let printed = self.attempt(script).await.ok();
            // A login takes from the guest the time that it needs.
            tokio::time::sleep(Duration::from_secs(if printed.is_some() { 0 } else { 3 })).await;
            printed
        };
        patiently(&format!("`{script}` at {}", self.address), attempt).await
    }

    pub async fn run(&self, script: &str) -> String {
        self.attempt(script).await.unwrap_or_else(|error| panic!("{script}: {error}"))
    }

    pub async fn attempt(&self, script: &str) -> Result<String, String> {
        let mut ssh = Command::new("nsenter");
        ssh.arg(format!("--net={}", self.lab.path(&format!("{}/net", self.from))));
        ssh.args(["ssh", "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no", "-o", "LogLevel=error"]);
        ssh.args([
            "-i",
            &self.lab.path(&format!("ssh/{}", self.key)),
            "-l",
            self.user,
            &self.address,
            script,
        ]);
        let output = ssh.stdin(Stdio::null()).kill_on_drop(true).output().await.unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// What each script prints, as one line.
    pub async fn facts<const N: usize>(&self, scripts: [&str; N]) -> [String; N] {
        let printed = self.run(&scripts.map(|script| format!("echo $({script})")).join("; ")).await;
        Vec::from_iter(printed.lines().map(String::from)).try_into().unwrap_or_else(|_| panic!("{printed}"))
    }

    /// Whether the guest's own PAM takes this password.
    pub async fn has_password(&self, password: &str) -> bool {
        self.attempt(&format!("echo '{password}' | su -c true {}", self.user)).await.is_ok()
    }
}
