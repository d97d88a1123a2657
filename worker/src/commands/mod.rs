//! The program's commands. An `Err` from any of them is bad input.

mod apply;
mod check;
mod run;
mod sequence;

use tokio::signal::unix::{SignalKind, signal};

pub use self::{apply::apply, check::check, run::run};

/// The exit status. Of several, the highest is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    BadInput = 2,
    Unreachable = 3,
}

/// Takes over SIGTERM and SIGINT now, and waits for one of them when awaited.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
