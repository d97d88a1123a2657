//! Submit VM change jobs to vmjobs and follow their results.

#[doc(hidden)]
pub mod amqp;
