#!/bin/sh
# Submits a job over HTTP and prints its result. The key makes it safe for curl to try again.
set -eu

curl --silent --show-error --fail-with-body --retry 5 \
    "${VMJOBS_URL:-http://127.0.0.1:9464}/v1/jobs?wait=5m" \
    --header "Authorization: Bearer ${VMJOBS_TOKEN:-}" \
    --header 'Idempotency-Key: order-1234-resize' \
    --header 'Content-Type: application/json' \
    --data '{"target": "lab", "vm": "web-1", "action": "update", "spec": {"memory": "4GiB"}}'
