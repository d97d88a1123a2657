#!/usr/bin/env bash
# Starts vmjobs's own programs for a suite. Each logs to $WORK/NAME.log.

# start_simulator NAME [OPTION...]
start_simulator() {
  [ $# -gt 1 ] || set -- "$1" --vms 8
  vmjobs-sim proxmox "${@:2}" >"$WORK/$1.log" 2>&1 &
  logged "$1" '^token' >/dev/null
}

simulator_url() { logged "$1" '(?<=Listening on ).*'; }

# simulated_target NAME: the table of a target with the simulator's name.
simulated_target() { sed "s/targets\.lab/targets.$1/" "$WORK/$1.log"; }

# simulated_webhook NAME: the table of a webhook that refuses each event, so that it is queued for a retry.
simulated_webhook() {
  echo "[webhooks.portal]"
  echo "url = \"$(simulator_url "$1")/events\""
  echo "secret = \"whsec_$(head -c 24 /dev/urandom | base64)\""
}

# start_worker NAME CONFIG
start_worker() {
  VMJOBS_LISTEN=127.0.0.1:0 vmjobs-worker run --config "$2" >"$WORK/$1.log" 2>&1 &
}

worker_address() { logged "$1" '(?<="address":")[^"]+'; }

await_ready() {
  local address
  address=$(worker_address "$1")
  eventually curl -fsS "http://$address/readyz" >/dev/null || { tail "$WORK/$1.log" >&2; return 1; }
}

# job TARGET VM ACTION [MORE_FIELDS]
job() { echo "{\"target\": \"$1\", \"vm\": \"$2\", \"action\": \"$3\"${4:+, $4}}"; }

# Submits the jobs on standard input to VMJOBS_URL, and fails unless they all succeed.
run_jobs() { vmjobs submit --wait --timeout 3m --connect-timeout 1m -; }
