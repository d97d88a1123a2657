#!/usr/bin/env bash
# A real Prometheus scrapes two workers, whose jobs go wrong in every way that an alert is for.
source tests/deploy/harness.sh
needs prometheus promtool helm amqp-publish curl jq /usr/bin/yq vmjobs vmjobs-worker vmjobs-sim
source tests/deploy/chart.sh
source tests/deploy/programs.sh
source tests/deploy/prometheus.sh

DASHBOARD=deploy/monitoring/dashboard.json
export VMJOBS_NAMESPACE=monitoring-$SRANDOM
export VMJOBS_URL=${VMJOBS_TEST_AMQP_URL:-amqp://guest:guest@127.0.0.1:$(deploy/servers rabbitmq "$WORK/rabbitmq")/%2f}

# Redis is private, since the last check stops it.
start_workers() {
  local name redis_port
  redis_port=$(deploy/servers redis "$WORK/redis")
  for name in lab slow dead; do start_simulator "$name"; done
  cat >"$WORK/worker.toml" <<CONFIG
amqp_url = "$VMJOBS_URL"
redis_url = "redis://127.0.0.1:$redis_port"
task_timeout = "1s"
$(simulated_target lab)
$(simulated_target slow)
$(simulated_target dead)
$(simulated_webhook lab)
[schedules.rarely]
cron = "0 2 29 2 *"
time_zone = "UTC"
each = "lab,name=web-1"
job_file = "read.yaml"
CONFIG
  echo 'action: read' >"$WORK/read.yaml"
  for name in first second; do start_worker "$name" "$WORK/worker.toml"; done
  for name in first second; do await_ready "$name"; done
}

# holds ALERT TARGETS [TIME]: waits until its condition has a series for each line of TARGETS, `null` being none.
holds() {
  eventually targets_are "$(yq -r ".groups[].rules[] | select(.alert == \"$1\").expr" "$RULES")" "${@:2}"
}
targets_are() { same "$(ask "$1" "${3:-}" | jq -r .metric.target)" "$2"; }

reset_every_vm() { for vm in web-{1..8}; do job lab "$vm" reset; done | run_jobs; }
succeeded() { value_is 'sum(vmjobs_jobs_finished_total{action="reset", status="succeeded"})' "$1"; }

increase_sees_a_workers_first_result() {
  eventually value_is 'round(sum(increase(vmjobs_jobs_finished_total{action="snapshot"}[15m])))' 1
  eventually has_data 'histogram_quantile(0.95, sum by (le) (rate(vmjobs_job_latency_seconds_bucket[15m])))'
}

each_result_is_counted_once() {
  reset_every_vm
  eventually succeeded 8
}

no_alert_holds_while_all_is_well() {
  local queries query
  queries=$(yq -r '.groups[].rules[] | select(.alert).expr | gsub("\n"; " ")' "$RULES")
  while read -r query; do eventually value_is "absent($query)" 1; done <<<"$queries"
}

a_refused_credential_is_a_target_down() {
  curl -fsS "$(simulator_url dead)/_sim/faults" --json '{"fault": {"kind": "refused_credential"}}'
  for vm in web-{1..8}; do job dead "$vm" reset; done | vmjobs submit --connect-timeout 1m -
  holds VmjobsTargetDown dead
}

a_task_that_never_ends_is_a_job_in_doubt() {
  curl -fsS -X PUT "$(simulator_url slow)/_sim/tasks" --json '{"duration_ms": 3600000}'
  { job slow web-1 reset && job slow web-1 reset; } | vmjobs submit --connect-timeout 1m -
  holds VmjobsJobInDoubt slow
}

the_job_behind_it_becomes_an_old_backlog() {
  holds VmjobsBacklogOld slow $((EPOCHSECONDS + 7200))
}

jobs_for_missing_vms_raise_no_alert_and_those_that_the_platform_fails_do() {
  for vm in gone-{1..12}; do job lab "$vm" start; done | refused not_found run_jobs
  eventually has_data 'sum(increase(vmjobs_results_total{fault="caller"}[15m])) > 11'
  holds VmjobsFailureRate ''

  curl -fsS "$(simulator_url lab)/_sim/faults" --json '{"fault": {"kind": "error", "status": 500, "message": "the disk has failed"}, "writes": true, "times": 8}'
  refused platform_error reset_every_vm
  holds VmjobsFailureRate lab
  holds VmjobsBudgetBurnsFast lab
}

a_message_that_is_no_job_is_a_dead_letter() {
  amqp-publish --url "$VMJOBS_URL" --exchange "$VMJOBS_NAMESPACE.jobs" --body 'no job'
  holds VmjobsDeadLetters null
}

a_deleted_queue_is_noticed() {
  amqp-delete-queue --url "$VMJOBS_URL" --queue "$VMJOBS_NAMESPACE.dead"
  holds VmjobsQueueDeleted null
}

# A counter appears with its first count.
bring_about_the_rest() {
  curl -fsS "$(simulator_url lab)/_sim/faults" --json '{"fault": {"kind": "error", "status": 500, "message": "no quorum?"}, "writes": true, "times": 1}'
  for _ in first again; do job lab web-1 reset '"key": "retried"' | run_jobs; done
  job lab web-1 reset '"dry_run": true' | run_jobs
  curl -fsS "http://$(worker_address first)/v1/targets"
  amqp-publish --url "$VMJOBS_URL" --exchange "$VMJOBS_NAMESPACE.jobs" --reply-to amq.gen-gone --body "$(job lab web-1 read '"key": "unheard"')"
  eventually has_data vmjobs_unpublished_messages_total
}

every_dashboard_query_has_data() {
  local queries query
  bring_about_the_rest
  queries=$(jq -r '.panels[].targets[]?.expr, (.templating.list[].query | capture("^label_values\\((?<series>.*), ").series)
    | gsub("\\$job"; "vms/vmjobs") | gsub("\\$(target|client)"; ".*") | gsub("\\$__(rate_interval|range)"; "15m")' "$DASHBOARD")
  while read -r query; do eventually has_data "$query"; done <<<"$queries"
}

the_metrics_are_well_named_and_are_those_in_the_manual() {
  local name
  for name in first second; do
    curl -fsS "http://$(worker_address "$name")/metrics" | tee -a "$WORK/metrics" | promtool check metrics
  done
  diff <(grep -oP '^# TYPE \K\w+' "$WORK/metrics" | sort -u) <(grep -oP '^\| .\Kvmjobs_\w+' docs/monitoring.md | sort)
}

a_dead_or_paused_target_scales_nothing_up() {
  local query api
  query=$(scaling_query "$WORK/worker.toml" vms/vmjobs --set autoscaling.jobsPerWorker=1)
  api=http://$(worker_address first)
  curl -fsS -X POST "$api/v1/targets/lab/pause"
  for vm in web-{1..3}; do job lab "$vm" reset; done | vmjobs submit --connect-timeout 1m -
  eventually value_is 'sum(max by (target) (vmjobs_backlog_jobs{target=~"lab|dead"}))' 11
  eventually value_is "$query" 0

  # The same three jobs count once they may run, and not once for each worker.
  curl -fsS "$(simulator_url lab)/_sim/faults" --json '{"fault": {"kind": "late_reply"}, "writes": true}'
  curl -fsS -X POST "$api/v1/targets/lab/resume"
  eventually value_is "$query" 3
}

without_redis_no_worker_is_ready_or_admits() {
  deploy/servers signal "$WORK/redis" KILL
  holds VmjobsNoAdmitter null
  holds VmjobsWorkerNotReady $'null\nnull'
}

start_workers
# Before Prometheus has ever seen these workers.
job lab web-1 snapshot '"params": {"snapshot": "first"}' | run_jobs >/dev/null 2>&1
start_prometheus vms/vmjobs=first,second
check increase_sees_a_workers_first_result
check each_result_is_counted_once
check no_alert_holds_while_all_is_well
check a_refused_credential_is_a_target_down
check a_task_that_never_ends_is_a_job_in_doubt
check the_job_behind_it_becomes_an_old_backlog
check jobs_for_missing_vms_raise_no_alert_and_those_that_the_platform_fails_do
check a_message_that_is_no_job_is_a_dead_letter
check every_dashboard_query_has_data
check the_metrics_are_well_named_and_are_those_in_the_manual
check a_dead_or_paused_target_scales_nothing_up
check a_deleted_queue_is_noticed
check without_redis_no_worker_is_ready_or_admits
stop_programs
delete_queues "$VMJOBS_NAMESPACE" webhook.portal{,.delay,.again}
