#!/usr/bin/env bash
# A real Prometheus, for the suites that ask one. They have sourced chart.sh and programs.sh.

RULES=deploy/monitoring/alerts.yaml

# start_prometheus JOB=WORKER[,WORKER]...: returns once it has found each of them ready.
start_prometheus() {
  local job name workers=0
  {
    echo "global: {scrape_interval: 1s, evaluation_interval: 1s}"
    echo "rule_files: [\"$PWD/$RULES\"]"
    echo "scrape_configs:"
    for job; do
      printf '  - {job_name: "%s", static_configs: [{targets: [' "${job%=*}"
      for name in $(tr , ' ' <<<"${job#*=}"); do
        printf '"%s",' "$(worker_address "$name")"
        workers=$((workers + 1))
      done
      echo ']}]}'
    done
  } >"$WORK/prometheus.yaml"
  # The long look back lets a query ask how things would stand in two hours.
  prometheus --config.file="$WORK/prometheus.yaml" --storage.tsdb.path="$WORK/tsdb" --query.lookback-delta=3h \
    --web.listen-address=127.0.0.1:0 >"$WORK/prometheus.log" 2>&1 &
  PROMETHEUS=http://$(logged prometheus 'msg="Listening on" address=\K\S+')
  eventually value_is 'sum(vmjobs_ready)' "$workers"
}

# ask QUERY [TIME]: prints the series that have a number.
ask() {
  curl -sS --fail-with-body "$PROMETHEUS/api/v1/query" --data-urlencode "query=$1" --data "time=${2:-}" |
    jq -c 'if .error then error(.error) else .data.result[] | select(.value[1] != "NaN") end'
}
has_data() { ask "$@" | grep . >/dev/null || fail "no data: $1"; }
value_is() { same "$(ask "$1" | jq -r '.value[1]')" "$2"; }

# scaling_query CONFIG JOB [HELM_OPTION...]: the chart's, for workers with that file and that `job` label.
scaling_query() {
  # The chart takes no secret in its configuration.
  grep -vE '^(token|secret|amqp_url) ' "$1" >"$WORK/chart.toml"
  render ScaledObject '.spec.triggers[0].metadata.query' --set-file config="$WORK/chart.toml" \
    --set "autoscaling.enabled=true,autoscaling.prometheusUrl=$PROMETHEUS,autoscaling.prometheusJob=$2" "${@:3}"
}

# delete_queues NAMESPACE [QUEUE...]: stop its workers first, or they declare the queues again.
delete_queues() {
  local queue
  for queue in intake hold audit dead results epoch ledger marks checking heartbeat "${@:2}"; do
    amqp-delete-queue --url "$VMJOBS_URL" --queue "$1.$queue" >/dev/null
  done
}
