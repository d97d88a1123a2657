#!/usr/bin/env bash
# The chart's scaling query, on a real Prometheus. Each case has a namespace, one worker, and 400 jobs that never end.
source tests/deploy/harness.sh
needs prometheus helm amqp-delete-queue curl jq /usr/bin/yq vmjobs vmjobs-worker vmjobs-sim
source tests/deploy/chart.sh
source tests/deploy/programs.sh
source tests/deploy/prometheus.sh

export VMJOBS_URL=${VMJOBS_TEST_AMQP_URL:-amqp://guest:guest@127.0.0.1:$(deploy/servers rabbitmq "$WORK/rabbitmq")/%2f}
REDIS_PORT=$(deploy/servers redis "$WORK/redis")
RUN=$SRANDOM

# start_case NAME WORKER_SETTING TARGET_SETTING...
start_case() {
  start_simulator "$1-sim" --vms 400 --nodes 3
  curl -fsS -X PUT "$(simulator_url "$1-sim")/_sim/tasks" --json '{"duration_ms": 3600000}' >/dev/null
  printf '%s\n' "amqp_url = \"$VMJOBS_URL\"" "redis_url = \"redis://127.0.0.1:$REDIS_PORT\"" "namespace = \"$1-$RUN\"" "$2" \
    "$(<"$WORK/$1-sim.log")" "${@:3}" >"$WORK/$1.toml"
  start_worker "$1" "$WORK/$1.toml"
  await_ready "$1"
}

# load CASE: prints the chart's query for it, once all of its jobs are in.
load() {
  for vm in {101..500}; do job lab "$vm" reset; done | VMJOBS_NAMESPACE=$1-$RUN vmjobs submit --connect-timeout 1m - >/dev/null
  eventually value_is "vmjobs_backlog_jobs{job=\"$1\"}" 400
  scaling_query "$WORK/$1.toml" "$1"
}

# waiting CASE REASON
waiting() { echo "vmjobs_jobs_waiting{job=\"$1\", reason=\"$2\"}"; }

a_rate_limit_asks_for_no_more_workers() {
  local query
  query=$(load rate)
  eventually has_data "$(waiting rate rate_limit) > 200 and on () vmjobs_jobs_running{job=\"rate\"} >= 3"
  eventually value_is 'vmjobs_jobs_runnable{job="rate"}' 0
  value_is "ceil(max_over_time(($query)[10m:1s]))" 1
}

full_slots_ask_for_no_more_workers() {
  local query
  query=$(load slots)
  eventually value_is "$(waiting slots no_slot)" 100
  eventually value_is 'vmjobs_jobs_runnable{job="slots"}' 0
  value_is "ceil(max_over_time(($query)[10m:1s]))" 1
}

a_full_worker_asks_for_as_many_as_fill_the_slots() {
  local query
  query=$(load jobs)
  eventually value_is "$(waiting jobs no_worker)" 24
  eventually value_is "$query" 4
  eventually value_is 'vmjobs:workers_needed{job="jobs"}' 4
}

with_those_no_job_lacks_a_worker() {
  eventually value_is "$(waiting jobs no_slot) + on () vmjobs_jobs_runnable{job=\"jobs\"}" 368
  value_is "$(scaling_query "$WORK/jobs.toml" jobs)" 4
}

# A signal that took in jobs which only wait for the limit would ask for a second worker.
start_case rate 'max_jobs = 290' 'max_concurrent = 300' 'rate_limit = "1/s"'
start_case slots 'max_jobs = 300' 'max_concurrent = 300'
start_case jobs 'max_jobs = 8' 'max_concurrent = 32'
start_prometheus rate=rate slots=slots jobs=jobs
check a_full_worker_asks_for_as_many_as_fill_the_slots
for name in second third fourth; do start_worker "$name" "$WORK/jobs.toml"; done
check with_those_no_job_lacks_a_worker
check a_rate_limit_asks_for_no_more_workers
check full_slots_ask_for_no_more_workers
stop_programs
for name in rate slots jobs; do delete_queues "$name-$RUN"; done
