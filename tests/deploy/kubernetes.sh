#!/usr/bin/env bash
# Installs the chart into a private kube-apiserver. There is no kubelet, so no pod runs.
source tests/deploy/harness.sh
needs helm kube-apiserver etcd curl jq openssl /usr/bin/yq
source tests/deploy/chart.sh

TOKEN=$(openssl rand -hex 16)
CA=$WORK/certs/apiserver.crt
# Below the ports that deploy/servers and outgoing connections take.
PORT=$((7000 + RANDOM % 900))

start_api_server() {
  openssl genrsa -out "$WORK/accounts.key" 2048 2>/dev/null
  echo "$TOKEN,admin,1,system:masters" >"$WORK/tokens.csv"
  # etcd's sockets are files, named like addresses, in the working directory.
  env -C "$WORK" etcd --data-dir etcd --unsafe-no-fsync \
    --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0 \
    --listen-peer-urls unix://peer:0 >"$WORK/etcd.log" 2>&1 &
  until serve_api; do
    grep -q 'address already in use' "$WORK/api.log" || { tail "$WORK/api.log"; return 1; }
    PORT=$((PORT + 1))
  done
  eventually api /readyz >/dev/null
  jq -n --arg server "https://127.0.0.1:$PORT" --arg ca "$CA" --arg token "$TOKEN" '{
    apiVersion: "v1", kind: "Config", "current-context": "test",
    clusters: [{name: "test", cluster: {server: $server, "certificate-authority": $ca}}],
    users: [{name: "test", user: {token: $token}}],
    contexts: [{name: "test", context: {cluster: "test", user: "test"}}]
  }' >"$KUBECONFIG"
}

# Succeeds once the port is the server's own.
serve_api() {
  local outcome
  : >"$WORK/api.log"
  env -C "$WORK" kube-apiserver --etcd-servers=unix://client:0 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
    --secure-port="$PORT" --cert-dir="$WORK/certs" --endpoint-reconciler-type=none \
    --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24 \
    --service-account-issuer=https://127.0.0.1 --service-account-key-file=accounts.key \
    --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount >>"$WORK/api.log" 2>&1 &
  outcome=$(logged api 'Serving securely|command failed') && [ "$outcome" = 'Serving securely' ]
}

# api PATH [CURL_OPTION...]
api() { curl -sS --fail-with-body --cacert "$CA" --oauth2-bearer "$TOKEN" "https://127.0.0.1:$PORT$1" "${@:2}"; }
create() { api "$1?fieldValidation=Strict" --json @-; }
deployment() { api /apis/apps/v1/namespaces/vms/deployments/vmjobs | jq -r "$1"; }

# create_pod FILTER: does the controller's part, with the template after a jq filter.
create_pod() {
  deployment ".spec.template | .metadata.generateName = \"vmjobs-\" | $1" | create /api/v1/namespaces/vms/pods
}

# Helm applies on the server's side, which refuses a field that it does not know.
helm_installs_it() {
  jq -n '{metadata: {name: "vms", labels: {"pod-security.kubernetes.io/enforce": "restricted"}}}' | create /api/v1/namespaces
  helm install vmjobs "${CHART[@]}" --server-side=true
  same "$(deployment '.spec.template.spec.automountServiceAccountToken')" false
}

its_pod_meets_the_restricted_security_standard() {
  create_pod .
  refused 'violates PodSecurity' create_pod 'del(.spec.securityContext)'
}

the_service_and_the_disruption_budget_select_that_pod() {
  local object selector
  for object in api/v1/namespaces/vms/services apis/policy/v1/namespaces/vms/poddisruptionbudgets; do
    selector=$(api "/$object/vmjobs" | jq -r '.spec.selector | .matchLabels // . | to_entries | map("\(.key)=\(.value)") | join(",")')
    same "$(api "/api/v1/namespaces/vms/pods?labelSelector=$selector" | jq '.items | length')" 1
  done
}

a_new_configuration_replaces_the_pods() {
  helm upgrade vmjobs "${CHART[@]}"
  same "$(deployment .metadata.generation)" 1
  helm upgrade vmjobs "${CHART[@]}" --set 'config=log = "debug"'
  same "$(deployment .metadata.generation)" 2
}

every_option_for_the_pod_is_accepted() {
  helm upgrade vmjobs "${CHART[@]}" --values - <<'VALUES'
image: {pullSecrets: [{name: registry}]}
serviceAccountName: vmjobs
env: [{name: VMJOBS_LOG, value: debug}]
volumes: [{name: ca, configMap: {name: ca}}]
volumeMounts: [{name: ca, mountPath: /etc/ca}]
podAnnotations: {team: platform}
podLabels: {team: platform}
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
priorityClassName: high
VALUES
  same "$(deployment '.spec.template.spec | "\(.automountServiceAccountToken) \(.nodeSelector.pool)"')" 'true system'
}

start_api_server
check helm_installs_it
check its_pod_meets_the_restricted_security_standard
check the_service_and_the_disruption_budget_select_that_pod
check a_new_configuration_replaces_the_pods
check every_option_for_the_pod_is_accepted
