use std::{io, time::Duration};

use lapin::ErrorKind;

use crate::tls::BadTls;

// Reply codes of AMQP 0-9-1.
pub(super) const ACCESS_REFUSED: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

/// Why something could not be done on the broker. No variant holds a password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A broker URL is malformed.
    #[error("bad broker URL: {reason}")]
    Url {
        /// What is wrong with it. The URL itself is left out, since it may hold a password.
        reason: String,
    },
    /// A file of certificates cannot be used.
    #[error(transparent)]
    Tls(BadTls),
    /// The broker could not be reached, or the connection to it broke.
    #[error("cannot {act}: {reason}")]
    Unreachable {
        /// What was being done.
        act: String,
        /// What the network or the broker said.
        reason: String,
    },
    /// Trying again will not help: a wrong password, a missing permission, a certificate that is not
    /// trusted, or a queue that exists with other settings.
    #[error("cannot {act}: {reason}")]
    Refused {
        /// What was being done.
        act: String,
        /// What the broker said.
        reason: String,
    },
    /// The broker takes no messages for now.
    #[error("the broker is blocking publishers, as it does when it is short of memory or disk space")]
    Blocked,
    /// The broker had no queue for a message that was published together with this one.
    #[error("the broker has no queue for exchange {exchange:?} and routing key {routing_key:?}")]
    Returned {
        /// Where the returned message was published.
        exchange: String,
        /// The returned message's routing key.
        routing_key: String,
    },
    /// The broker would not store the message.
    #[error("the broker did not accept the message; its queue may be full or unavailable")]
    Nacked,
}

impl Error {
    /// Sorts a failure of lapin's, met while trying to `act`, by whether another try may help.
    pub fn from_lapin(act: impl Into<String>, error: &lapin::Error) -> Self {
        let (refused, reason) = match error.kind() {
            ErrorKind::ProtocolError(cause) => (
                matches!(cause.get_id(), ACCESS_REFUSED | NOT_ALLOWED | PRECONDITION_FAILED),
                cause.get_message().to_string(),
            ),
            ErrorKind::IOError(cause) => (is_untrusted_certificate(cause), cause.to_string()),
            _ => (false, error.to_string()),
        };
        let act = act.into();
        if refused { Self::Refused { act, reason } } else { Self::Unreachable { act, reason } }
    }

    /// The broker said nothing for `waited` while we tried to `act`.
    pub fn timed_out(act: impl Into<String>, waited: Duration) -> Self {
        Self::Unreachable { act: act.into(), reason: format!("no answer within {waited:.1?}") }
    }

    /// The broker's `max_message_size`, if it closed the channel on a message that was over it.
    pub fn size_limit(&self) -> Option<usize> {
        let Self::Refused { reason, .. } = self else { return None };
        // "message size 20 is larger than configured max size 10"
        reason.split_once("message size")?.1.split_once("max size ")?.1.trim().parse().ok()
    }

    /// Whether the broker closed the connection because something that was sent on it made the broker fail.
    pub fn is_internal(&self) -> bool {
        matches!(self, Self::Unreachable { reason, .. } if reason.starts_with("INTERNAL_ERROR"))
    }

    /// Whether the same thing may succeed later, on a new connection.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Url { .. } | Self::Tls(_) | Self::Refused { .. })
    }
}

fn is_untrusted_certificate(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}
