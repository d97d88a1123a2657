//! Sorts virsh's errors, which can be told apart only by their text.

use std::fmt::Display;

use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

pub(super) fn unanswered(message: impl Display) -> Fault {
    Fault::Unanswered(Failure::new(Code::Unanswered, message))
}

type Sort = fn(Failure) -> Fault;

/// How libvirt's messages begin, most telling first. Only beginnings count, since users' text comes later.
const KINDS: &[(&[&str], Sort, Code)] = &[
    (&["failed to connect to the hypervisor"], Fault::Down, Code::Unreachable),
    (
        &[
            "Disconnected from",
            "End of file while reading data",
            "Cannot recv data",
            "Cannot write data",
            "Unable to read TLS",
            "Unable to read from socket",
            "Unable to write to socket",
            "internal error: client socket is closed",
            "internal error: connection closed due to keepalive timeout",
            "internal error: received hangup event on socket",
            "internal error: received error event on socket",
            "Failed to reconnect to the hypervisor",
            "no valid connection",
        ],
        Fault::Unanswered,
        Code::Unanswered,
    ),
    (&["operation forbidden", "access denied"], Fault::Permanent, Code::PermissionDenied),
    (
        &["Timed out during operation: cannot acquire state change lock", "resource busy"],
        Fault::Transient,
        Code::Busy,
    ),
    (
        &[
            "Storage volume not found",
            "Storage pool not found",
            "Domain snapshot not found",
            "Network not found",
        ],
        Fault::Permanent,
        Code::NotFound,
    ),
    // virsh hides why a lookup failed, but it sent nothing after it.
    (&["failed to get domain", "failed to get vol", "failed to get pool"], Fault::Transient, Code::NotFound),
    (&["Requested operation is not valid", "Domain is already active"], Fault::Permanent, Code::InvalidState),
    (&["Operation not supported", "this function is not supported"], Fault::Permanent, Code::Unsupported),
    (&["unsupported configuration", "XML error", "invalid argument"], Fault::Permanent, Code::InvalidSpec),
];

pub(super) fn classify(stderr: &str) -> Fault {
    let errors: Vec<_> = stderr.lines().filter_map(|line| line.strip_prefix("error: ")).collect();
    let lines = stderr.lines().map(|line| line.trim_start_matches("error: ").trim());
    let message = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(": ");
    let says =
        |starts: &[&str]| errors.iter().any(|error| starts.iter().any(|start| error.starts_with(start)));
    match KINDS.iter().find(|(starts, ..)| says(starts)) {
        Some((_, _, Code::Unreachable))
            if says(&["authentication", "access denied"]) || message.contains("Permission denied") =>
        {
            Fault::Down(Failure::new(Code::Unauthorized, message))
        }
        Some((_, sort, code)) => sort(Failure::new(*code, message)),
        None if errors.is_empty() => unanswered(format_args!("virsh failed without saying why: {message}")),
        None => Fault::Permanent(Failure::new(Code::PlatformError, message)),
    }
}
