# Only for jobs that set `cloud_credential_secret_name`: the worker makes sure that the credential
# exists, since a missing one freezes every pool of the cluster. It asks for the metadata alone, but
# RBAC cannot grant less than the whole Secret, so list your credentials under `resourceNames`.
#
#   kubectl apply --namespace cattle-global-data --filename rancher-credentials.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vmjobs-rancher-credentials
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [cc-example]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmjobs-rancher-credentials
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: vmjobs-rancher-credentials
subjects:
  - kind: ServiceAccount
    name: vmjobs
    namespace: fleet-default
