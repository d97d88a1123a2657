#!/usr/bin/env bash
# The GitHub Actions workflow.
source tests/deploy/harness.sh
needs actionlint

actionlint_finds_nothing() { actionlint .github/workflows/*.yml; }

it_uses_the_rust_that_the_crates_and_the_image_name() {
  same "$(grep -ohP '\brust:\K[0-9.]+' .github/workflows/ci.yml deploy/Dockerfile | uniq)" \
    "$(grep -oP '^rust-version = "\K[^"]+' Cargo.toml)"
}

check actionlint_finds_nothing
check it_uses_the_rust_that_the_crates_and_the_image_name
