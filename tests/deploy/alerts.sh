#!/usr/bin/env bash
# The alert rules, on made-up series. monitoring.sh runs their queries on real ones.
source tests/deploy/harness.sh
needs promtool /usr/bin/yq

RULES=deploy/monitoring/alerts.yaml
CASES=tests/deploy/alert-cases.yaml

each_fires_when_it_should_and_only_then() { promtool test rules "$CASES"; }

each_has_a_case_that_fires_and_one_that_does_not() {
  same "$(yq -r '[.tests[].alert_rule_test[]? | "\(.alertname) \(has("exp_alerts"))"] | unique[]' "$CASES")" \
    "$(yq -r '[.groups[].rules[] | select(.alert) | "\(.alert) \(true, false)"] | sort[]' "$RULES")"
}

each_links_to_its_runbook() {
  local alerts alert link
  alerts=$(yq -r '.groups[].rules[] | select(.alert) | "\(.alert) \(.annotations.runbook)"' "$RULES")
  while read -r alert link; do
    same "$link" "docs/monitoring.md#${alert,,}"
    grep -qx "### $alert" docs/monitoring.md || fail "docs/monitoring.md has no heading $alert"
  done <<<"$alerts"
}

check each_fires_when_it_should_and_only_then
check each_has_a_case_that_fires_and_one_that_does_not
check each_links_to_its_runbook
