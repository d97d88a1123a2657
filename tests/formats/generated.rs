//! Committed files that are made from the code. `VMJOBS_BLESS=1` rewrites them.

use std::fmt::Write;

use vmjobs_drivers::DriverName;
use vmjobs_engine::{Subject, Support};
use vmjobs_schemas::{Action, Interruption, SpecUse};
use vmjobs_tests::{made::assert_current, needs::repository};

#[test]
fn the_json_schemas_match_the_types() {
    for (name, mut schema) in
        [("job", vmjobs_schemas::job_schema()), ("event", vmjobs_schemas::event_schema())]
    {
        schema.sort_all_objects();
        assert_current(&format!("schemas/json/{name}.schema.json"), |_| format!("{schema:#}\n"));
    }
}

#[test]
fn the_manuals_table_of_actions_matches_the_code() {
    let mut table =
        "| action | | params | `spec` | interrupts | may destroy |\n|---|---|---|---|---|---|\n".to_owned();
    for action in Action::ALL {
        let needed = action.needs_one_of();
        let choice: Vec<_> = needed.iter().map(|name| format!("**`{name}`**")).collect();
        let mut params = Vec::from_iter((!choice.is_empty()).then(|| choice.join(" or ")));
        params.extend(
            action.params().iter().filter(|name| !needed.contains(name)).map(|name| format!("`{name}`")),
        );
        let spec = match action.spec_use() {
            SpecUse::Refused => "",
            SpecUse::Optional => "optional",
            SpecUse::Required => "required",
        };
        let interrupts = match action.interruption() {
            Interruption::No => "",
            Interruption::WithForce => "with `force`",
            Interruption::Yes => "yes",
        };
        let kinds: Vec<_> = action.may_destroy().iter().map(ToString::to_string).collect();
        let cells = [action.description(), &params.join(", "), spec, interrupts, &kinds.join(", ")];
        writeln!(table, "| `{action}` | {} |", cells.join(" | ")).unwrap();
    }

    const START: &str = "<!-- The table is made from schemas/src/job/action.rs. -->\n";
    const END: &str = "<!-- End of the table. -->\n";
    assert_current("docs/jobs.md", |page| {
        let (before, after) = (page.split_once(START).unwrap().0, page.split_once(END).unwrap().1);
        format!("{before}{START}\n{table}\n{END}{after}")
    });
}

const PORTABLE_FIELDS: [&str; 24] = [
    "cpu.cores",
    "cpu.sockets",
    "cpu.threads",
    "cpu.model",
    "memory",
    "disks.*.size",
    "disks.*.storage",
    "disks.*.image",
    "nics.*.network",
    "nics.*.model",
    "nics.*.mac",
    "nics.*.vlan",
    "image",
    "cloud_init.user",
    "cloud_init.password",
    "cloud_init.ssh_keys",
    "cloud_init.addresses",
    "cloud_init.nameservers",
    "cloud_init.search_domain",
    "cloud_init.user_data",
    "labels",
    "description",
    "autostart",
    "power",
];

#[test]
fn the_table_of_actions_and_fields_matches_the_drivers() {
    let drivers: Vec<_> = DriverName::ALL.iter().map(|driver| driver.support()).collect();
    let mut table = String::new();
    let mut row = |name: &str, cell: &dyn Fn(&Support) -> String| {
        writeln!(
            table,
            "| {name} | {} |",
            drivers.iter().map(|driver| cell(driver)).collect::<Vec<_>>().join(" | ")
        )
        .unwrap();
    };
    let mark = |supported: bool| if supported { "yes" } else { "" }.to_owned();
    row("", &|support| format!("[{0}]({0}.md)", support.driver));
    row("---", &|_| "---".into());
    for action in Action::ALL {
        row(&format!("action `{action}`"), &|support| mark(support.actions.contains(action)));
    }
    for field in PORTABLE_FIELDS {
        let path: Vec<_> = field.split('.').collect();
        row(&format!("`{field}`"), &|support| {
            mark(support.subject == Subject::Vm && support.has_field(&path))
        });
    }
    row("`params`", &|support| {
        support.params.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    });

    const MARK: &str = "<!-- The table is made from the drivers' code. -->\n";
    assert_current("docs/drivers/README.md", |page| {
        format!("{}{MARK}\n{table}", page.split(MARK).next().unwrap())
    });
}

#[test]
fn the_docs_name_every_error_code_and_every_setting() {
    let page = |name: &str| std::fs::read_to_string(repository().join("docs").join(name)).unwrap();
    let (events, schema) = (page("events.md"), vmjobs_schemas::event_schema());
    let codes = schema["$defs"]["Code"]["oneOf"]
        .as_array()
        .unwrap()
        .iter()
        .map(|code| code["const"].as_str().unwrap());
    for code in codes.filter(|code| *code != "other") {
        assert!(events.contains(&format!("`{code}`")), "docs/events.md leaves out {code}");
    }

    let refusal = vmjobs_worker::config::Config::parse("zzzzzz = 1", |_| None).unwrap_err().to_string();
    let configuration = page("configuration.md");
    for setting in refusal.split_once("expected one of: ").unwrap().1.split(", ") {
        let is_named =
            [format!("`{setting}`"), format!("`[{setting}.")].iter().any(|form| configuration.contains(form));
        assert!(is_named, "docs/configuration.md leaves out {setting}");
    }
}
