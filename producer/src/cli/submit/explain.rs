//! Says why nothing is happening, when results stop coming.

use std::{collections::HashSet, time::Duration};

use indicatif::ProgressBar;
use tokio::{sync::watch, time::timeout};
use vmjobs::{Job, http::Waiting, render};

use crate::output;

/// How long a person waits before wondering.
pub const LULL: Duration = Duration::from_secs(2);

pub struct Why {
    /// Each is said once, however many jobs wait for it.
    pub reason: String,
    pub message: String,
}

impl From<Waiting> for Why {
    fn from(Waiting { reason, message, .. }: Waiting) -> Self {
        Self { reason, message }
    }
}

pub struct Explainer<'a> {
    /// The first job with no result. It is sent anew with every result.
    pub first_open: watch::Receiver<Option<&'a Job>>,
    pub bar: ProgressBar,
}

impl Explainer<'_> {
    /// Runs `waiting` to its end.
    pub async fn during(
        mut self,
        waiting: impl Future<Output = ()>,
        mut why: impl AsyncFnMut(&Job) -> Option<Why>,
    ) {
        let mut said = HashSet::new();
        let explaining = async {
            loop {
                while let Ok(Ok(())) = timeout(LULL, self.first_open.changed()).await {}
                let Some(job) = *self.first_open.borrow() else { continue };
                if let Some(Why { message, .. }) =
                    why(job).await.filter(|why| said.insert(why.reason.clone()))
                {
                    let (line, message) = (render::job("waiting", job), render::printable(&message));
                    self.bar.suspend(|| output::note(format_args!("{line}\n  {message}")));
                }
            }
        };
        tokio::select! {
            biased;
            () = waiting => {}
            () = explaining => {}
        }
    }
}
