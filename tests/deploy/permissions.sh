#!/usr/bin/env bash
# The recipes in deploy/access, applied to private servers.
source tests/deploy/harness.sh
if redis_programs=$(deploy/servers find redis); then PATH=$PATH:$redis_programs; fi
needs redis-cli amqp-publish curl jq vmjobs vmjobs-worker vmjobs-sim
source tests/deploy/programs.sh

ACL=deploy/access/redis-acl.txt
AMQP_PORT=$(deploy/servers rabbitmq "$WORK/rabbitmq")
REDIS_PORT=$(deploy/servers redis "$WORK/redis")

redis() { redis-cli -e -p "$REDIS_PORT" "$@"; }
redis_as_worker() { REDISCLI_AUTH=secret redis --user vmjobs "$@"; }
url() { echo "amqp://vmjobs-$1:secret@127.0.0.1:$AMQP_PORT/vmjobs"; }

apply_recipes() {
  # The users come along in the same import, since each rabbitmqctl takes seconds.
  jq '.users = [.permissions[] | {name: .user, password: "secret", tags: []}]' deploy/access/rabbitmq.json >"$WORK/users.json"
  deploy/servers ctl "$WORK/rabbitmq" import_definitions "$WORK/users.json"
  xargs redis-cli -e -p "$REDIS_PORT" ACL SETUSER vmjobs reset on '>secret' <"$ACL"
}

start_restricted_worker() {
  start_simulator lab
  # Another database than 0 takes SELECT, and a short interval brings held copies round.
  cat >"$WORK/worker.toml" <<CONFIG
amqp_url = "$(url worker)"
redis_url = "redis://vmjobs:secret@127.0.0.1:$REDIS_PORT/1"
audit_interval = "200ms"
$(simulated_target lab)

[clients.portal]
amqp_user = "vmjobs-producer"
token = "test-token-of-portal"
targets = ["*"]
actions = ["*"]
operator = true

$(simulated_webhook lab)
CONFIG
  start_worker worker "$WORK/worker.toml"
  await_ready worker
  API=http://$(worker_address worker)/v1
}

api() { curl -sS --fail-with-body --oauth2-bearer test-token-of-portal "$API/$1" "${@:2}"; }

a_producer_submits_jobs_and_gets_their_results() {
  {
    job lab web-1 reboot '"key": "first"'
    job lab web-2 reboot '"after": ["first"], "batch": {"id": "rollout", "max_parallel": 1}'
  } | VMJOBS_URL=$(url producer) run_jobs
}

a_worker_serves_its_api_and_webhooks_and_keeps_dead_letters() {
  local path
  same "$(job lab web-3 reboot '"key": "http"' | api 'jobs?wait=60s' --json @- -o /dev/null -w '%{http_code}')" 200
  for path in jobs jobs/first targets batches/rollout dead; do api "$path"; done
  logged worker 'the endpoint did not take an event'
  amqp-publish --url "$(url producer)" --exchange vmjobs.jobs --body 'no job'
  same "$(eventually amqp-get --url "$(url worker)" --queue vmjobs.dead)" 'no job'
}

an_observer_reads_results_and_live_events() {
  amqp-get --url "$(url observer)" --queue vmjobs.results | jq -e '.type == "vmjobs.job.succeeded"'
  eventually sees_an_event
}

sees_an_event() {
  job lab web-1 read | VMJOBS_URL=$(url producer) run_jobs && grep -q vmjobs.job.succeeded "$WORK/observer.log"
}

broker_refusals() { grep -rh --include='*.log' "refused for user 'vmjobs-worker'" "$WORK/rabbitmq"; }

the_worker_was_refused_nothing_that_it_needs() {
  same "$(broker_refusals)" ""
  # It can do without these two: one checks Redis's settings, and the other names the client library.
  same "$(redis --json ACL LOG 100 | jq -c 'map(.object) - ["config|get", "client|setinfo"]')" '[]'
}

only_a_worker_reads_jobs_or_publishes_events() {
  local role queue
  for role in producer observer; do
    for queue in intake hold audit dead; do
      refused ACCESS_REFUSED amqp-get --url "$(url "$role")" --queue "vmjobs.$queue"
    done
    refused ACCESS_REFUSED amqp-publish --url "$(url "$role")" --exchange vmjobs.events --body '{}'
    refused ACCESS_REFUSED amqp-publish --url "$(url "$role")" --routing-key vmjobs.audit --body '{}'
    refused ACCESS_REFUSED amqp-delete-queue --url "$(url "$role")" --queue vmjobs.intake
  done
}

a_producer_does_not_observe_and_an_observer_does_not_submit() {
  refused ACCESS_REFUSED amqp-get --url "$(url producer)" --queue vmjobs.results
  refused ACCESS_REFUSED amqp-publish --url "$(url observer)" --exchange vmjobs.jobs --body '{}'
}

a_worker_keeps_to_its_namespace() {
  refused ACCESS_REFUSED amqp-declare-queue --url "$(url worker)" --durable --queue other
  eventually broker_refusals
  refused NOPERM redis_as_worker GET other:key
  refused NOPERM redis_as_worker PUBLISH other:wake lab
  refused NOPERM redis_as_worker FLUSHALL
  refused NOPERM redis_as_worker CONFIG GET appendonly
}

# No run takes every path through the scripts, so their source is read too.
the_acl_has_each_command_in_the_source_and_no_other() {
  diff <(grep -oP '\+\K[a-z]+' "$ACL" | sort -u) <(
    {
      grep -rhoP --include='*.lua' --include='*.rs' "(?<=')[A-Z]{3,}(?=',)|(?<=call\(')[A-Z]+|(?<=cmd\(\")[A-Z]+" worker/src/store
      # The client library sends these.
      printf '%s\n' SELECT SUBSCRIBE
    } | grep -vxE 'BYLEX|COUNT|LIMIT|WITHSCORES|CONFIG|SENTINEL' | tr '[:upper:]' '[:lower:]' | sort -u
  )
}

apply_recipes >/dev/null
start_restricted_worker
vmjobs events --json --url "$(url observer)" --connect-timeout 1m >"$WORK/observer.log" 2>&1 &
check a_producer_submits_jobs_and_gets_their_results
check a_worker_serves_its_api_and_webhooks_and_keeps_dead_letters
check an_observer_reads_results_and_live_events
check the_worker_was_refused_nothing_that_it_needs
check only_a_worker_reads_jobs_or_publishes_events
check a_producer_does_not_observe_and_an_observer_does_not_submit
check a_worker_keeps_to_its_namespace
check the_acl_has_each_command_in_the_source_and_no_other
