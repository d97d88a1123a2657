//! `check` finds what privileges alone do not show.

use vmjobs_engine::Finding;
use vmjobs_sim::{Fault, Rule, kubevirt::Options};

use crate::kube::lab::Lab;

async fn complaints(lab: &Lab) -> String {
    let findings = lab.driver.check().await.into_iter();
    format!("{:?}", Vec::from_iter(findings.filter(|finding| !matches!(finding, Finding::Good(_)))))
}

#[tokio::test]
async fn check_names_the_version_and_tries_new_objects() {
    let lab = Lab::with_vm("Always").await;
    let before = lab.cluster.save().await.unwrap();
    assert!(lab.driver.check().await.contains(&Finding::Good("KubeVirt v1.9.0 is supported".into())));
    let findings = lab.driver.check().await;
    for kind in [
        "DataVolume",
        "Secret",
        "VirtualMachineRestore",
        "VirtualMachineClone",
        "VirtualMachineInstanceMigration",
    ] {
        assert!(
            findings.contains(&Finding::Good(format!("a dry run of creating a {kind} is answered"))),
            "{findings:?}"
        );
    }
    assert_eq!((complaints(&lab).await, lab.cluster.save().await.unwrap()), ("[]".to_owned(), before));

    let options = Options { reports_version: "v1.5.2".into(), no_snapshots: true, ..Options::default() };
    let found = complaints(&Lab::kubevirt_with(None, options).await).await;
    assert!(
        found.starts_with("[Problem(\"KubeVirt v1.5.2 is not supported; the least is 1.6\"), Warning("),
        "{found}"
    );
    assert!(found.contains("snapshot feature gate not enabled"), "{found}");
}

#[tokio::test]
async fn check_names_the_version_of_cdi_as_closely_as_the_credential_allows() {
    for (version, exact, told) in [
        ("v1.60.0", r#"Good("CDI v1.60.0 is supported"#, r#"Good("CDI is 1.59.1 or later"#),
        ("v1.58.3", r#"Problem("CDI v1.58.3 is not supported"#, r#"Warning("CDI seems to be older"#),
    ] {
        let options = Options { reports_cdi_version: version.into(), ..Options::default() };
        let lab = Lab::kubevirt_with(None, options).await;
        let found = format!("{:?}", lab.driver.check().await);
        assert!(found.contains(exact), "{found}");
        lab.controls.faults.add(Rule::new(Fault::error(403, "the user cannot list cdis")).path("/cdis"));
        let found = format!("{:?}", lab.driver.check().await);
        assert!(found.contains(told), "{found}");
    }
}
