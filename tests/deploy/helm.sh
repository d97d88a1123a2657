#!/usr/bin/env bash
# What the Helm chart renders. kubernetes.sh installs it, and scaling.sh runs its scaling query.
source tests/deploy/harness.sh
needs helm /usr/bin/yq vmjobs-worker vmjobs-sim
source tests/deploy/chart.sh
source tests/deploy/programs.sh

EVERYTHING=(--set serviceMonitor.enabled=true --set-file prometheusRule.rules=deploy/monitoring/alerts.yaml
  --set 'autoscaling.enabled=true,autoscaling.prometheusUrl=http://prometheus:9090,autoscaling.authenticationName=login')

helm_lint_passes() {
  helm lint --strict "${CHART[@]}"
  helm lint --strict "${CHART[@]}" "${EVERYTHING[@]}"
}

it_installs_this_release_by_default() {
  same "$(render Deployment '.spec.template.spec.containers[0].image')" \
    "registry.example.com/vmjobs:$(vmjobs-worker --version | cut -d ' ' -f 2)"
}

bad_values_are_refused_with_the_cause() {
  refused replicaCount render Deployment . --set replicaCount=3
  refused 'config is required' render Deployment . --set config=
  refused 'config is not TOML' render Deployment . --set 'config=[targets'
  refused minReplicas render Deployment . "${EVERYTHING[@]}" --set autoscaling.minReplicas=0
  refused prometheusJob render Deployment . "${EVERYTHING[@]}" --set serviceMonitor.enabled=false
}

with_config() {
  printf '%s\n' "$@" >"$WORK/config.toml"
  render ConfigMap '.data["worker.toml"]' --set-file config="$WORK/config.toml"
}

no_secret_goes_into_the_config_map() {
  local path
  for path in {amqp,redis,tls}_key clients.portal.token targets.lab.{token,password,app_secret,jwt,key} webhooks.billing.secret; do
    refused "config: $path is a secret" with_config "$path = 'hunter2'"
  done
  refused 'clients.portal.token is a secret' with_config "clients.portal.token = [{file = '/new'}, 'hunter2']"
  refused 'amqp_url is a secret' with_config "amqp_url = ['amqp://a', 'amqp://vmjobs:hunter2@b']"
  refused 'amqp_management_url is a secret' with_config "amqp_management_url = 'http://check:hunter2@b'"
  refused 'redis_url is a secret' with_config "redis_url = 'redis://:hunter2@redis'"
  refused 'redis_sentinel_url is a secret' with_config "redis_sentinel_url = 'redis://:hunter2@sentinel'"
  with_config "redis_url = 'redis://redis:6379'" "targets.lab.token_env = 'TOKEN'" \
    "clients.token.token = [{file = '/old'}, {file = '/new'}]"
}

the_servers_come_from_the_secret_unless_the_configuration_names_them() {
  local from_files='.spec.template.spec.containers[0].env[] | select(.name | endswith("_FILE")) | .name'
  same "$(render Deployment "$from_files" | xargs)" 'VMJOBS_AMQP_URL_FILE VMJOBS_REDIS_URL_FILE'
  same "$(render Deployment "$from_files" --set 'config=redis_url_env = "REDIS"')" VMJOBS_AMQP_URL_FILE
}

a_worker_runs_a_job_with_the_rendered_files_and_environment() {
  local relocate name variables
  relocate="s|/run/secrets/vmjobs|$WORK|; s|/etc/vmjobs|$WORK|; s|https://pve1.example.com:8006|$(simulator_url lab)|"
  render ConfigMap '.data["worker.toml"]' | sed "$relocate" >"$WORK/worker.toml"
  logged lab '(?<=^token = ")[^"]+' >"$WORK/proxmox-token"
  # `apply` reads these and connects to neither server.
  echo test-token-of-portal >"$WORK/portal-token"
  for name in amqp-url redis-url; do echo unused >"$WORK/$name"; done
  mapfile -t variables < <(render Deployment '.spec.template.spec.containers[0].env[] | "\(.name)=\(.value)"' | sed "$relocate")
  job lab web-1 reboot | env "${variables[@]}" vmjobs-worker apply --dry-run -
}

with_a_certificate_the_probes_and_prometheus_speak_https() {
  local pod=.spec.template.spec schemes tls=(--set tls.secretName=certificate)
  schemes="$pod.containers[0] | .livenessProbe.httpGet.scheme + .readinessProbe.httpGet.scheme"
  same "$(render Deployment "$schemes")" HTTPHTTP
  same "$(render Deployment "$schemes" "${tls[@]}")" HTTPSHTTPS
  same "$(render Deployment "$schemes" --set 'config=tls_cert_file = "/mine"')" HTTPSHTTPS
  same "$(render Deployment "$pod.volumes[] | select(.name == \"tls\") | .secret.secretName" "${tls[@]}")" certificate
  same "$(render Deployment "$pod.containers[0].env[] | select(.name == \"VMJOBS_TLS_KEY_FILE\") | .value" "${tls[@]}")" \
    "$(render Deployment "$pod.containers[0].volumeMounts[] | select(.name == \"tls\") | .mountPath" "${tls[@]}")/tls.key"
  same "$(render ServiceMonitor '.spec.endpoints[0] | .scheme + " " + .tlsConfig.ca.secret.name' "${EVERYTHING[@]}" "${tls[@]}")" \
    'https certificate'
}

keda_owns_the_replicas_and_asks_for_the_job_that_is_scraped() {
  local scraped
  same "$(render Deployment .spec.replicas "${EVERYTHING[@]}")" null
  scraped=$(render ServiceMonitor '.spec.endpoints[0].relabelings[0].replacement' "${EVERYTHING[@]}")
  render ScaledObject '.spec.triggers[0].metadata.query' "${EVERYTHING[@]}" | grep -F "{job=\"$scraped\", target=~\"lab\"}"
}

the_alert_rules_come_through_unchanged() {
  same "$(render PrometheusRule .spec "${EVERYTHING[@]}")" "$(yq . deploy/monitoring/alerts.yaml)"
}

start_simulator lab
check helm_lint_passes
check it_installs_this_release_by_default
check bad_values_are_refused_with_the_cause
check no_secret_goes_into_the_config_map
check the_servers_come_from_the_secret_unless_the_configuration_names_them
check a_worker_runs_a_job_with_the_rendered_files_and_environment
check with_a_certificate_the_probes_and_prometheus_speak_https
check keda_owns_the_replicas_and_asks_for_the_job_that_is_scraped
check the_alert_rules_come_through_unchanged
