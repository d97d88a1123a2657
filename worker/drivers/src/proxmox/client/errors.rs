//! Proxmox answers nearly every error with 500, so what may happen next is told from its words.

use std::collections::BTreeMap;

use serde::Deserialize;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use crate::common::{Kind, Reply};

type Class = fn(Failure) -> Fault;

/// The first entry whose words all appear decides. Tasks end with the same words as replies.
const KNOWN: &[(&[&str], Class, Code)] = &[
    // These come first, because the rest of such a message is the guest's to choose.
    (&["command 'guest-file-", "got timeout"], Fault::Transient, Code::Timeout),
    (&["command 'guest-file-"], Fault::Permanent, Code::InvalidState),
    (&["Agent error: "], Fault::Permanent, Code::InvalidState),
    (&["No QEMU guest agent configured"], Fault::Permanent, Code::InvalidState),
    (&["VM is locked (suspended)"], Fault::Permanent, Code::InvalidState),
    (&["VM is locked"], busy, Code::Busy),
    (&["can't lock file"], busy, Code::Busy),
    (&["got lock request timeout"], busy, Code::Busy),
    (&["no quorum"], Fault::Transient, Code::PlatformError),
    (&["unable to open file '/etc/pve/"], Fault::Transient, Code::PlatformError),
    (&["checksum mismatch"], Fault::Stale, Code::Busy),
    (&["detected modified configuration"], Fault::Stale, Code::Busy),
    (&["unable to restore VM", "already exists on node"], Fault::Stale, Code::AlreadyExists),
    (&["Configuration file", "does not exist"], Fault::Stale, Code::NotFound),
    (&["unable to find configuration file"], Fault::Stale, Code::NotFound),
    (&["unable to create VM", "already exists on node"], Fault::Stale, Code::AlreadyExists),
    (&["unable to create VM", "config file already exists"], Fault::Stale, Code::AlreadyExists),
    (&["atomic file '/etc/pve/", "File exists"], Fault::Stale, Code::AlreadyExists),
    (&["unable to activate storage", "is unreachable"], Fault::Transient, Code::PlatformError),
    (&["storage '", "' does not exist"], Fault::Permanent, Code::NotFound),
    (&["pool '", "' does not exist"], Fault::Permanent, Code::NotFound),
    (&["SSH public key validation error"], bad_key, Code::InvalidSpec),
    (&["unable to get any free VMID"], Fault::Permanent, Code::PlatformError),
    (&["only root can"], Fault::Permanent, Code::PermissionDenied),
    (&["Permission check failed"], Fault::Permanent, Code::PermissionDenied),
    (&["powerdown failed"], Fault::Permanent, Code::Timeout),
    (&["not running"], Fault::Permanent, Code::InvalidState),
    (&["protection mode enabled"], Fault::Permanent, Code::InvalidState),
];

/// The hot-plug problems of a guest that keeps a device, or has no room for more processors yet.
const NEEDS_ONLY_A_RESTART: [&str; 4] =
    ["error on hot-unplugging", "error unplug", "can't unplug", "more vcpus than maxcpus"];

#[derive(Default, Deserialize)]
struct ErrorBody {
    message: Option<String>,
    errors: Option<BTreeMap<String, String>>,
}

pub fn reply_fault(reply: &Reply, kind: Kind) -> Fault {
    let body: ErrorBody = serde_json::from_slice(&reply.body).unwrap_or_default();
    // Before 2025 the message was in the status line alone.
    let words = body.message.as_deref().or(reply.reason.as_deref()).map(str::trim);
    let words = words.filter(|words| Some(*words) != reply.status.canonical_reason());
    let mut message = words.map_or_else(|| reply.status.to_string(), String::from);
    for (parameter, cause) in body.errors.iter().flatten() {
        message += &format!(" {parameter}: {}", cause.trim());
    }
    match reply.status.as_u16() {
        400 => Fault::Permanent(Failure::new(Code::InvalidSpec, message)),
        500 => match recognise(&message) {
            Some(fault) => fault,
            // With words of its own, Proxmox has run the handler and the handler has given up.
            None if kind == Kind::Write && words.is_some() && !message.contains("timeout") => {
                Fault::Permanent(Failure::new(Code::PlatformError, message))
            }
            None => reply.fault(message),
        },
        501 => Fault::Permanent(Failure::new(Code::Unsupported, message)),
        595 => Fault::Down(Failure::new(Code::Unreachable, message)),
        _ => reply.fault(message),
    }
}

/// What a task's exit status means, where it is no success.
pub fn task_fault(exit_status: &str) -> Fault {
    recognise(exit_status).unwrap_or_else(|| Fault::Permanent(Failure::new(Code::TaskFailed, exit_status)))
}

/// Whether an update failed only in ways that leave the guest as it was, with the change staged for a restart.
///
/// Each update tries all that is staged, so the problem of a key that `is_ours` denies is not this update's.
pub fn only_stays_staged(message: &str, is_ours: impl Fn(&str) -> bool) -> bool {
    // Each problem reads `KEY: hotplug problem - REASON`.
    let parts: Vec<_> = message.split(": hotplug problem - ").collect();
    let is_harmless = |pair: &[&str]| {
        let key = pair[0].rsplit(char::is_whitespace).next().unwrap_or_default();
        !is_ours(key) || NEEDS_ONLY_A_RESTART.iter().any(|words| pair[1].contains(words))
    };
    parts.len() > 1 && parts.windows(2).all(is_harmless)
}

fn busy(failure: Failure) -> Fault {
    Fault::Busy(failure, None)
}

fn bad_key(refusal: Failure) -> Fault {
    Failure::invalid("spec.cloud_init.ssh_keys", format_args!("Proxmox refuses a key: {}", refusal.message))
        .into()
}

fn recognise(message: &str) -> Option<Fault> {
    let (_, class, code) =
        KNOWN.iter().find(|(words, ..)| words.iter().all(|part| message.contains(part)))?;
    Some(class(Failure::new(*code, message)))
}
