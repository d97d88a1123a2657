//! The TypeScript package, built and installed outside the repository. Its own tests are in `typescript/`.

use std::os::unix::fs::symlink;

use super::rig::{assert_survives_killed_workers, command, copy, signed_webhook, tools};
use crate::api::rig::{CLIENTS, Lab, output_of};

#[tokio::test]
async fn the_installed_package_passes_its_tests_and_survives_killed_workers() {
    let Some(tools) = tools() else { return };
    let mut lab = Lab::new(CLIENTS).await;
    lab.site.set("targets.lab.owner_label", "customer");
    let (source, service) = (lab.site.folder().join("source"), lab.site.folder().join("service"));
    copy("producer/typescript", &source).await;
    copy("tests/libraries/typescript", &service).await;
    // Found from either folder, as a developer's own tools would be.
    symlink(tools.join("node_modules"), lab.site.folder().join("node_modules")).unwrap();
    let package = output_of(command("npm", &source).args(["pack", "--silent"])).await;
    let mut install = command("npm", &service);
    output_of(
        install.args(["install", "--offline", "--no-audit", "--no-fund"]).arg(source.join(package.trim())),
    )
    .await;
    output_of(&mut command(tools.join("node_modules/.bin/tsc"), &service)).await;

    let worker = lab.site.worker().await;
    let mut tests = command("node", &service);
    tests.envs([
        ("VMJOBS_URL", &worker.url),
        ("SIMULATOR_URL", &lab.sim.url()),
        ("WEBHOOK", &signed_webhook().await),
    ]);
    output_of(tests.args(["--test", "built/client.test.js", "built/webhooks.test.js"])).await;
    assert_survives_killed_workers(async |urls| {
        output_of(command("node", &service).args(["built/reset-twice.js", &urls])).await;
    })
    .await;
}
