//! The engine against a platform in memory, on a clock that moves only when the job waits.

mod destroying;
mod power;
mod reopening;
mod results;
mod rig;
mod secrets;
mod toy;
mod waiting;
