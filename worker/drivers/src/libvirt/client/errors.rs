//! Sorts virsh's errors, which can be told apart only by their text.

use std::fmt::Display;

use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

pub(super) fn unanswered(message: impl Display) -> Fault {
    Fault::Unanswered(Failure::new(Code::Unanswered, message))
}

/// Something that passes by itself stands in the way.
pub fn busy(reason: impl Display) -> Fault {
    Fault::Busy(Failure::new(Code::Busy, reason), None)
}

/// Trouble with the worker's own temporary files, before anything was sent.
pub fn local(error: std::io::Error) -> Fault {
    Fault::Transient(Failure::new(
        Code::PlatformError,
        format_args!("cannot write a temporary file: {error}"),
    ))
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
            "Reconnected to the hypervisor",
            "no valid connection",
        ],
        Fault::Unanswered,
        Code::Unanswered,
    ),
    (&["operation forbidden", "access denied"], Fault::Permanent, Code::PermissionDenied),
    (
        &["Timed out during operation: cannot acquire state change lock", "resource busy"],
        |failure| Fault::Busy(failure, None),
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

/// Why a connection failed, where the host was reached or would have been.
const LOGIN_FAILURES: &[&str] = &[
    "authentication",
    "access denied",
    "Cannot read CA certificate",
    "Cannot read certificate",
    "Cannot read private key",
];
const QEMU_EXITED: &str = "internal error: process exited while connecting to monitor";
const SSH_REFUSALS: [&str; 3] =
    ["Permission denied", "Host key verification failed", "Too many authentication failures"];

pub(super) fn classify(stderr: &str) -> Fault {
    let errors: Vec<_> = stderr.lines().filter_map(|line| line.strip_prefix("error: ")).collect();
    let lines = stderr.lines().map(|line| line.trim_start_matches("error: ").trim());
    let message = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(": ");
    let says =
        |starts: &[&str]| errors.iter().any(|error| starts.iter().any(|start| error.starts_with(start)));
    match KINDS.iter().find(|(starts, ..)| says(starts)) {
        // A daemon that does not take a certificate just hangs up.
        Some((_, _, Code::Unreachable)) if says(&["Unable to read TLS confirmation"]) => {
            let hint = "the daemon may not trust this client's certificate; its log says why";
            Fault::Down(Failure::new(Code::Unauthorized, format_args!("{message}: {hint}")))
        }
        Some((_, _, Code::Unreachable))
            if says(LOGIN_FAILURES) || SSH_REFUSALS.iter().any(|words| message.contains(words)) =>
        {
            Fault::Down(Failure::new(Code::Unauthorized, message))
        }
        Some((_, sort, code)) => sort(Failure::new(*code, message)),
        None if errors.is_empty() => unanswered(format_args!("virsh failed without saying why: {message}")),
        // A QEMU that cannot run the domain says why. One that was killed as it began says nothing.
        None if says(&[QEMU_EXITED]) && message.trim_end_matches(':').ends_with(QEMU_EXITED) => {
            Fault::Transient(Failure::new(Code::PlatformError, message))
        }
        None => Fault::Permanent(Failure::new(Code::PlatformError, message)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_sorted_by_how_they_begin_and_never_by_users_text() {
        let sorted = |lines: &[&str]| {
            let fault = classify(&lines.iter().map(|line| format!("error: {line}\n")).collect::<String>());
            (format!("{fault:?}").split('(').next().unwrap().to_owned(), fault.failure().code)
        };
        let (connecting, starting) = ("failed to connect to the hypervisor", "Failed to start domain 'web'");
        let cases = [
            ([connecting, "Cannot recv data: ssh: Could not resolve hostname"], "Down", Code::Unreachable),
            (
                [connecting, "Cannot recv data: me@kvm1: Permission denied (publickey)."],
                "Down",
                Code::Unauthorized,
            ),
            ([connecting, "Cannot recv data: Host key verification failed."], "Down", Code::Unauthorized),
            ([connecting, "Unable to read TLS confirmation: Input/output error"], "Down", Code::Unauthorized),
            ([connecting, "authentication failed: access denied by policy"], "Down", Code::Unauthorized),
            ([starting, "Cannot recv data: Connection reset by peer"], "Unanswered", Code::Unanswered),
            (
                [starting, "operation forbidden: read only access prevents it"],
                "Permanent",
                Code::PermissionDenied,
            ),
            ([starting, "Timed out during operation: cannot acquire state change lock"], "Busy", Code::Busy),
            ([starting, QEMU_EXITED], "Transient", Code::PlatformError),
            (
                [starting, &format!("{QEMU_EXITED}: cannot set up guest memory")],
                "Permanent",
                Code::PlatformError,
            ),
            (
                ["Failed to start domain 'failed to connect to the hypervisor'", "no"],
                "Permanent",
                Code::PlatformError,
            ),
        ];
        for (lines, kind, code) in cases {
            assert_eq!(sorted(&lines), (kind.into(), code), "{lines:?}");
        }
        assert!(matches!(classify(""), Fault::Unanswered(_)));
    }
}
