//! The vmjobs worker, which applies VM change jobs to hypervisors.
