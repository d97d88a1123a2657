#!/usr/bin/env bash
# The compose file and the image, as far as they can be checked with no Docker engine.
source tests/deploy/harness.sh
needs docker-compose jq promtool vmjobs-worker vmjobs-sim
source tests/deploy/programs.sh

compose() { docker-compose --env-file /dev/null --file deploy/compose/compose.yaml config --format json; }
query() { PASSWORD=example compose | jq -r "$1"; }

it_is_valid_and_every_file_that_it_mounts_exists() {
  query '.services[].volumes[]? | select(.type == "bind").source' | xargs -d '\n' stat
}

it_has_no_default_password() {
  unset PASSWORD
  refused PASSWORD compose
}

it_publishes_ports_on_loopback_only() {
  same "$(query '[.services[].ports[]?.host_ip] | unique[]')" 127.0.0.1
}

it_builds_stages_that_the_dockerfile_has() {
  local stages stage
  stages=$(query '.services[].build.target // empty')
  for stage in $stages; do grep -x "FROM .* AS $stage" deploy/Dockerfile; done
}

no_image_runs_as_root() {
  same "$(awk '/^FROM/ { user = "root" } /^USER/ { user = $2 } /^ENTRYPOINT/ { print user }' deploy/Dockerfile | uniq)" \
    65532:65532
}

prometheus_accepts_its_configuration() {
  cp deploy/compose/prometheus.yaml deploy/monitoring/alerts.yaml "$WORK"
  promtool check config "$WORK/prometheus.yaml"
}

its_worker_configuration_drives_the_simulator() {
  sed "s|http://simulator:8006|$(simulator_url lab)|" deploy/compose/worker.toml >"$WORK/worker.toml"
  job lab web-1 reboot | ADMIN_TOKEN=test-token-of-admin vmjobs-worker apply --dry-run --config "$WORK/worker.toml" -
}

start_simulator lab
check it_is_valid_and_every_file_that_it_mounts_exists
check it_has_no_default_password
check it_publishes_ports_on_loopback_only
check it_builds_stages_that_the_dockerfile_has
check no_image_runs_as_root
check prometheus_accepts_its_configuration
check its_worker_configuration_drives_the_simulator
