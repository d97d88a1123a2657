use std::ops::Deref;

use vmjobs_schemas::{Event, Report};

/// How a job ended. It dereferences to the [`Report`], whose `status` is final.
#[derive(Clone, Debug, PartialEq)]
pub struct JobResult(Event);

impl JobResult {
    /// `None` for any event but a job's result. It is for the command, and is not a public interface.
    #[doc(hidden)]
    pub fn from_event(event: Event) -> Option<Self> {
        event.result().is_some().then_some(Self(event))
    }

    /// The event that carried the result.
    pub fn event(&self) -> &Event {
        &self.0
    }
}

impl Deref for JobResult {
    type Target = Report;

    fn deref(&self) -> &Report {
        self.0.result().expect("checked when it was made")
    }
}
