//! The Python package, built and installed outside the repository. Its own tests are in `python/`.

use tempfile::TempDir;
use vmjobs_tests::{needs::repository, servers, site::program};

use super::rig::{assert_survives_killed_workers, command, copy, signed_webhook, tools};
use crate::api::rig::output_of;

#[tokio::test]
async fn the_installed_package_passes_its_tests_and_survives_killed_workers() {
    let Some(tools) = tools() else { return };
    let folder = TempDir::new().unwrap();
    let (folder, python) = (folder.path(), folder.path().join("venv/bin/python"));
    let tool = |module: &str| {
        let mut tool = command(tools.join("venv/bin/python"), folder);
        tool.args(["-m", module]);
        tool
    };
    // The wheel is built from the source package, so both are checked.
    output_of(
        tool("build").args(["--no-isolation", "--outdir", "dist"]).arg(repository().join("producer/python")),
    )
    .await;
    output_of(tool("venv").args(["--without-pip", "venv"])).await;
    let install = async |wanted: &[&str]| {
        let mut pip = tool("pip");
        pip.arg("--python").arg(&python).args([
            "install",
            "--no-compile",
            "--no-index",
            "--find-links",
            "dist",
        ]);
        output_of(pip.arg("--find-links").arg(tools.join("wheels")).args(wanted)).await
    };
    copy("tests/libraries/python", folder).await;

    install(&["vmjobs"]).await;
    for style in ["threads", "asyncio"] {
        assert_survives_killed_workers(async |urls| {
            output_of(command(&python, folder).args(["reset_twice.py", &urls, style])).await;
        })
        .await;
    }

    install(&["vmjobs[amqp]", "pytest"]).await;
    output_of(tool("mypy").args(["--strict", "typed_use.py", "--python-executable"]).arg(&python)).await;
    let worker = program("vmjobs-worker");
    let programs = std::path::Path::new(worker.as_std().get_program()).parent().unwrap().display();
    let pytest = || {
        let mut pytest = command(&python, folder);
        pytest
            .args(["-m", "pytest", "-W", "error"])
            .env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        pytest
    };
    let shared = servers::shared();
    let given = [("VMJOBS_TEST_AMQP_URL", &shared.amqp_url), ("VMJOBS_TEST_REDIS_URL", &shared.redis_url)];
    output_of(pytest().envs(given).env("WEBHOOK", signed_webhook().await)).await;
    output_of(pytest().env_remove(given[0].0).env_remove(given[1].0).arg("test_manual.py")).await;
}
