#!/usr/bin/env bash
# What every suite sources, from the repository's root: reporting, waiting, and cleaning up.
set -euo pipefail
shopt -s inherit_errexit

SUITE=$(basename "$0" .sh)
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/vmjobs
PROGRAMS=$(realpath -m "${CARGO_TARGET_DIR:-target}/debug")
PATH=$PROGRAMS:$TOOLS/deploy/bin:$TOOLS/kube/bin:$PATH
# The caller's own settings must not reach the programs under test.
for variable in "${!VMJOBS_@}"; do
  case $variable in VMJOBS_TEST_* | VMJOBS_REQUIRE_* | VMJOBS_*_FROM) ;; *) unset "$variable" ;; esac
done

WORK=$(mktemp -d)

stop_programs() {
  local pid
  for pid in $(jobs -pr); do
    kill -KILL "$pid" || true
    wait "$pid" || true
  done
} 2>/dev/null

clean_up() {
  stop_programs
  deploy/servers remove "$WORK/rabbitmq"
  deploy/servers remove "$WORK/redis"
  rm -rf "$WORK"
}
trap clean_up EXIT

report() { printf '%-8s%s: %s\n' "$1" "$SUITE" "$2"; }

# needs TOOL...: ends the suite if one is missing.
needs() {
  local tool
  for tool; do
    command -v "$tool" >/dev/null && continue
    if [ -n "${VMJOBS_REQUIRE_DEPLOY:-}" ]; then report FAILED "$tool is missing"; else report skipped "$tool is missing"; fi
    exit 0
  done
}

# check FUNCTION: it is named as the promise that it checks, and fails at its first failing command.
check() {
  local status
  # Not in an `if`, which would turn errexit off all the way down.
  set +e
  (set -e; "$1") >"$WORK/check.out" 2>&1
  status=$?
  set -e
  if [ "$status" = 0 ]; then
    report ok "${1//_/ }"
  else
    report FAILED "${1//_/ }"
    # Unlike sed, awk ends a last line that has no end, so the next report starts its own.
    tail -n 40 "$WORK/check.out" | awk '{ print "        " $0 }'
  fi
}

fail() { echo "$*" >&2; return 1; }

# same ACTUAL EXPECTED
same() { [ "$1" = "$2" ] || fail "expected: $2"$'\n'"     got: $1"; }

# refused WORDS COMMAND...: it fails, and for the reason that we expect.
refused() {
  local words=$1 output
  shift
  if output=$("$@" 2>&1); then fail "not refused: $*"; return; fi
  [[ $output == *"$words"* ]] || fail "refused without saying '$words': $output"
}

# eventually COMMAND...: prints the output of its first success.
eventually() {
  local deadline=$((SECONDS + 180)) output
  until output=$("$@" 2>&1); do
    [ "$SECONDS" -lt "$deadline" ] || { fail "gave up on: $*"$'\n'"$output"; return; }
    sleep 0.25
  done
  [ -z "$output" ] || echo "$output"
}

# logged NAME PATTERN: waits for the pattern in $WORK/NAME.log, and prints what it matches.
logged() { eventually grep -Pom1 "$2" "$WORK/$1.log" || { tail "$WORK/$1.log" >&2; return 1; }; }

# Debian's: jq for YAML.
yq() { /usr/bin/yq "$@"; }
