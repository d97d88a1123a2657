//! What only the guest agent can tell: the guest's addresses, and the files in which it keeps SSH keys.

use std::{net::IpAddr, time::Duration};

use vmjobs_engine::{Fault, Needs};
use vmjobs_schemas::{Code, Failure, Power, WaitFor};

use super::deferred;
use crate::proxmox::{
    client::Client,
    model::{KeyFile, Vm},
};

/// How long after a start a silent agent is taken to be on its way.
const BOOT_TIME: Duration = Duration::from_secs(120);
/// Each costs a call. Those that cloud-init makes are among the first.
const MOST_ACCOUNTS: usize = 20;
const MOST_FILES_OF_ACCOUNT: usize = 3;
const USUAL_KEY_FILE: &str = ".ssh/authorized_keys";

/// The guest's addresses, and whether its agent answered, if that could be asked.
pub async fn addresses(
    client: &Client,
    vm: &Vm,
    needs: &Needs<'_>,
) -> Result<(Vec<IpAddr>, Option<bool>), Fault> {
    let are_awaited = needs.wait_for == Some(WaitFor::Address);
    if !vm.in_force.has_agent() || !(needs.details || needs.guest || are_awaited) {
        return Ok((Vec::new(), None));
    }
    let mut addresses = match client.agent_addresses(&vm.node, vm.id).await {
        Err(fault) if fault.failure().code == Code::PermissionDenied => {
            return if are_awaited { Err(fault) } else { Ok((Vec::new(), None)) };
        }
        Err(fault) if fault.failure().code == Code::Intercepted => return Err(fault),
        // These say nothing of the guest, which must not be found unhealthy for them.
        Err(fault @ (Fault::Down(_) | Fault::Throttled(..))) if needs.guest => return Err(fault),
        // The agent starts some time after the guest, or never.
        Err(_) => return Ok((Vec::new(), Some(false))),
        Ok(reported) => reported,
    };
    addresses.retain(|address| match address {
        IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
        IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
    });
    addresses.sort_by_key(IpAddr::is_ipv6);
    Ok((addresses, Some(true)))
}

/// Whether the credential is known to have no privilege with which to ask for addresses.
pub async fn is_agent_barred(client: &Client) -> Result<bool, Fault> {
    let privileges = ["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted", "VM.Monitor"];
    Ok(deferred(client.holds_anywhere(&privileges).await)? == Ok(false))
}

/// The files that cloud-init may have put keys in. `login` is the account that the VM's keys are for, if one is named.
pub async fn key_files(client: &Client, vm: &Vm, login: Option<&str>) -> Result<Vec<KeyFile>, Fault> {
    let refusal = |why: String| Fault::from(Failure::new(Code::InvalidState, why));
    if !vm.in_force.has_agent() {
        return Err(refusal("the VM has no guest agent".into()));
    }
    if vm.power != Power::Running {
        return Err(refusal(format!("the VM is {}", vm.power)));
    }
    let is_booting = vm.uptime.is_some_and(|uptime| uptime < BOOT_TIME);
    let passwd = match client.guest_file(&vm.node, vm.id, "/etc/passwd").await {
        Err(Fault::Permanent(why)) if is_booting && why.message.contains("agent is not running") => {
            return Err(Fault::Busy(Failure::new(Code::Busy, "the guest agent has yet to start"), None));
        }
        answer => answer?.ok_or_else(|| refusal("the guest has no /etc/passwd".into()))?,
    };
    let sshd = client.guest_file(&vm.node, vm.id, "/etc/ssh/sshd_config").await?.unwrap_or_default();

    let mut files = Vec::<KeyFile>::new();
    for (path, is_login) in paths(&passwd, &sshd, login, vm.config.get("ciuser")) {
        if let Some(file) = files.iter_mut().find(|file| file.path == path) {
            file.is_login |= is_login;
        } else if let Some(content) = client.guest_file(&vm.node, vm.id, &path).await? {
            if content.chars().count() > KeyFile::LONGEST {
                return Err(refusal(format!("the guest's {path} is too large")));
            }
            files.push(KeyFile { path, content, is_login });
        }
    }
    Ok(files)
}

/// The key files of root and of people, and whether each is the login's. cloud-init gives root the keys too.
fn paths(passwd: &str, sshd: &str, login: Option<&str>, old_login: Option<&str>) -> Vec<(String, bool)> {
    let setting = sshd
        .lines()
        .map(str::split_whitespace)
        .find_map(|mut words| words.next()?.eq_ignore_ascii_case("AuthorizedKeysFile").then_some(words));
    let others = setting.into_iter().flatten().filter(|pattern| *pattern != USUAL_KEY_FILE);
    let patterns: Vec<_> = [USUAL_KEY_FILE].into_iter().chain(others).take(MOST_FILES_OF_ACCOUNT).collect();

    // A new account is made only at the next start. Until then the old one gets the new keys, or none would work.
    let exists = |name: &&str| passwd.lines().any(|line| line.split(':').next() == Some(name));
    let mut login = login.and_then(|new| Some(new).filter(exists).or(old_login.filter(exists)));
    let (mut paths, mut people) = (Vec::new(), 0);
    for line in passwd.lines() {
        let [name, _, uid, _, _, home, ..] = line.split(':').collect::<Vec<_>>()[..] else { continue };
        let is_person = uid.parse().is_ok_and(|uid: u32| (1000..60_000).contains(&uid));
        people += usize::from(is_person);
        // With no user named, the keys go to the image's own, which is the first that was made.
        login = login.or(is_person.then_some(name));
        let is_named = [Some("root"), login, old_login].contains(&Some(name));
        if is_named || (is_person && people <= MOST_ACCOUNTS) {
            for pattern in &patterns {
                let path = pattern.replace("%h", home).replace("%u", name).replace("%U", uid);
                let path = if path.starts_with('/') { path } else { format!("{home}/{path}") };
                paths.push((path, login == Some(name)));
            }
        }
    }
    // All of this is the guest's text, and a path appears in events.
    paths.retain(|(path, _)| path.starts_with('/') && path.len() <= 255 && !path.contains(char::is_control));
    paths.truncate((MOST_ACCOUNTS + 3) * MOST_FILES_OF_ACCOUNT);
    paths
}
