//! One suite for every driver: a job means the same on each platform, and its result is true.
//!
//! Jobs go in as JSON and only their outcomes come back. What really happened is read from the platform's
//! own record by an [`Adapter`], which shares no code with the driver. Every job of every test is judged by
//! all the rules in `judge`, and a test reports all that it found, rule by rule.
//!
//! VMs and jobs are generated from seeds. `VMJOBS_PORTABLE_SEEDS=200` runs that many, and
//! `VMJOBS_PORTABLE_SEEDS=17..18` just one. Either also gives a costly platform all the cases.

pub mod actions;
mod adapter;
pub mod files;
mod findings;
pub mod generated;
pub mod hosting;
mod judge;
pub mod owners;
mod raw;
pub mod sabotage;
mod trial;

pub use self::{
    adapter::{Adapter, Profile, Sabotage, Wire, Wish, fewer_cores, wish},
    raw::{Raw, mib, take, text},
};

/// Makes the suite's tests for one [`Adapter`]: `suite!(vms of Adapter)`, or `suite!(pools of Adapter)`.
macro_rules! suite {
    (pools of $adapter:ty) => {
        $crate::portable::suite! { $adapter:
            generated::generated_jobs_keep_the_promises,
            files::an_export_stays_true_through_actions_and_an_edit_changes_that_alone,
            actions::common_jobs_give_the_same_paths_and_codes,
            owners::an_owner_has_only_its_own_and_only_reads_while_suspended,
            sabotage::no_action_succeeds_where_writes_have_no_effect,
            sabotage::a_refused_write_fails_the_job_and_leaves_the_power_as_it_was
        }
    };
    (vms of $adapter:ty) => {
        $crate::portable::suite!(pools of $adapter);
        $crate::portable::suite! { $adapter:
            actions::each_action_ends_as_the_table_of_power_states_says,
            actions::keep_prunes_only_what_jobs_named_with_that_prefix,
            hosting::a_backup_disturbs_nothing_and_its_restore_keeps_the_vm_what_it_is,
            owners::an_owner_copies_only_what_is_its_own_or_open,
            owners::a_rollback_keeps_what_it_is_told_to,
            sabotage::a_vm_that_cannot_start_gets_its_old_values_back
        }
    };
    ($adapter:ty: $($module:ident::$test:ident),+) => {$(
        #[tokio::test]
        async fn $test() {
            let path = concat!(module_path!(), "::", stringify!($test));
            let (_program, test) = path.split_once("::").unwrap();
            if <$adapter as $crate::portable::Adapter>::runs_here(test).await {
                $crate::portable::$module::$test::<$adapter>().await;
            }
        }
    )+};
}
pub(crate) use suite;

/// The seeds that the environment asks for.
fn requested_seeds() -> Option<std::ops::Range<u64>> {
    let text = std::env::var("VMJOBS_PORTABLE_SEEDS").ok()?;
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number =
        |text: &str| text.parse().expect("VMJOBS_PORTABLE_SEEDS is a count, or a range such as 17..18");
    Some(number(first)..number(end))
}

/// Whether to leave out cases to save time.
fn is_frugal<A: Adapter>() -> bool {
    A::PROFILE.costly && requested_seeds().is_none()
}
