#!/usr/bin/env bash
# The Helm chart, for the suites that use it. Helm sees none of the caller's clusters or settings.

export KUBECONFIG=$WORK/kubeconfig
unset "${!HELM_@}"
export HELM_CACHE_HOME=$WORK/helm HELM_CONFIG_HOME=$WORK/helm HELM_DATA_HOME=$WORK/helm
CHART=(deploy/helm/vmjobs --namespace vms --values deploy/helm/example-values.yaml)

# render KIND FILTER [HELM_OPTION...]: applies a jq filter to the object of that kind.
render() {
  helm template vmjobs "${CHART[@]}" "${@:3}" | yq -r "select(.kind == \"$1\") | $2"
}
