//! The jobs, specs and events of vmjobs, with their validation.
