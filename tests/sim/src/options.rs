//! The options that every simulator takes.

use std::{net::SocketAddr, time::Duration};

/// Where a simulator listens and how slow it is. The default is an instant simulator on a free
/// loopback port, over plain HTTP.
#[derive(Clone, Debug, clap::Args)]
pub struct CommonOptions {
    /// Address to listen on; port 0 takes a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    pub listen: SocketAddr,
    /// Serve HTTPS, with a certificate from a CA made at start
    #[arg(long)]
    pub tls: bool,
    /// How long a platform task takes, such as 500ms
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub task_time: Duration,
    /// Delay before each request is handled
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub latency: Duration,
    /// Keep no log of requests, which grows without bound in a long run
    #[arg(long)]
    pub no_request_log: bool,
}

impl Default for CommonOptions {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 0).into(),
            tls: false,
            task_time: Duration::ZERO,
            latency: Duration::ZERO,
            no_request_log: false,
        }
    }
}

/// Reads a duration such as `0`, `250ms` or `1m30s`; for clap's `value_parser`.
pub fn parse_duration(text: &str) -> Result<Duration, jiff::Error> {
    match text {
        "0" => Ok(Duration::ZERO),
        _ => text.parse::<jiff::SignedDuration>()?.try_into(),
    }
}
