//! The files in a guest that say who may log in, as cloud-init leaves them.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use sha1::{Digest, Sha1};

use super::config::Config;

/// The file in a guest that stands for its SSH host keys.
pub const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key.pub";
const DEFAULT_USER: &str = "debian";
const SYSTEM_ACCOUNTS: &str =
    "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n";

#[derive(Clone, Default)]
pub struct GuestFiles {
    /// By path. As in the agent's calls, each character stands for one byte.
    pub contents: BTreeMap<String, String>,
    /// The settings of the last boot. cloud-init sets up accounts, and makes host keys, only when they change.
    instance: Vec<Option<String>>,
}

impl GuestFiles {
    /// cloud-init makes the account if need be, and adds keys. It never removes one.
    pub fn boot(&mut self, config: &Config) {
        let settings = ["name", "ciuser", "cipassword", "sshkeys", "ipconfig0"];
        let instance: Vec<_> = settings.iter().map(|key| config.get(key).map(String::from)).collect();
        if std::mem::replace(&mut self.instance, instance) == self.instance {
            return;
        }
        let host_key =
            hex::encode(Sha1::digest(format!("{:?}", (self.contents.get(HOST_KEY), &self.instance))));
        self.contents.insert(HOST_KEY.into(), host_key);
        let user = config.get("ciuser").unwrap_or(DEFAULT_USER);
        let passwd = self.contents.entry("/etc/passwd".into()).or_insert_with(|| SYSTEM_ACCOUNTS.into());
        if !passwd.lines().any(|line| line.split(':').next() == Some(user)) {
            let uid = 1000 + passwd.lines().count() - SYSTEM_ACCOUNTS.lines().count();
            *passwd += &format!("{user}:x:{uid}:{uid}::/home/{user}:/bin/bash\n");
        }
        let keys: String =
            percent_decode_str(config.get("sshkeys").unwrap_or_default()).map(char::from).collect();
        for key in keys.lines().map(str::trim).filter(|key| !key.is_empty()) {
            if user == "root" {
                self.authorize("/root", key);
            } else {
                self.authorize(&format!("/home/{user}"), key);
                self.authorize(
                    "/root",
                    &format!("no-pty,command=\"echo 'Log in as {user}'; exit 142\" {key}"),
                );
            }
        }
    }

    fn authorize(&mut self, home: &str, line: &str) {
        let data = line.split(' ').find(|word| word.starts_with("AAAA")).unwrap_or(line);
        let file = self.contents.entry(format!("{home}/.ssh/authorized_keys")).or_default();
        if !file.split_whitespace().any(|word| word == data) {
            *file += &format!("{line}\n");
        }
    }
}
