//! `deploy/libvirt install`, with stand-ins for apt.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use tempfile::TempDir;
use vmjobs_tests::needs;

/// As apt prints it for a machine that has a QEMU from backports.
const SIMULATION: &str = "Remv qemu-block-extra [1:10.0.2+ds-2~bpo12+1]
Inst libvirt-daemon (9.0.0-4 Debian:12/stable [amd64])
Inst libglib2.0-0 [2.74.6-2] (2.74.6-2+deb12u6 Debian:12/stable [amd64])
Inst qemu-utils [1:10.0.2+ds-2~bpo12+1] (1:7.2+dfsg-7 Debian:12/stable [amd64])";

#[test]
fn whatever_is_downgraded_or_removed_is_named_first() {
    let Some(dpkg) = needs::optional("libvirt", needs::program("dpkg")) else { return };
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    // The only programs that it finds, so that it can neither find virsh nor reach the real apt.
    std::os::unix::fs::symlink(dpkg, path("dpkg")).unwrap();
    for name in ["bash", "awk", "dirname"] {
        std::os::unix::fs::symlink(needs::program(name).unwrap(), path(name)).unwrap();
    }
    fs::copy(needs::repository().join("deploy/libvirt"), path("libvirt")).unwrap();
    for (name, body) in [
        ("servers", "echo \"servers $*\" >&2".to_owned()),
        ("apt-cache", "echo '  Candidate: 1:7.2+dfsg-7'".to_owned()),
        ("apt-get", format!("echo '{SIMULATION}'")),
    ] {
        fs::write(path(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    let output =
        Command::new(path("bash")).arg(path("libvirt")).arg("install").env("PATH", folder.path()).output();
    let said = String::from_utf8(output.unwrap().stderr).unwrap();
    let [_, removed, downgraded, installed] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
    assert_eq!(removed, "libvirt: removing qemu-block-extra, which conflicts with QEMU");
    assert!(
        downgraded.contains("downgrading qemu-utils from 1:10.0.2+ds-2~bpo12+1 to 1:7.2+dfsg-7"),
        "{said}"
    );
    assert!(installed.starts_with("servers apt --allow-downgrades"), "{said}");
}
