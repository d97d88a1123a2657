# What a worker needs for a Rancher target. Apply it in Rancher's own ("local") cluster:
#
#   kubectl apply --namespace fleet-default --filename rancher.yaml
#
# For a worker that runs in another namespace, name its own account in the RoleBinding; for one that
# uses a Rancher API token, name that token's User.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vmjobs
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vmjobs-rancher
rules:
  - apiGroups: [provisioning.cattle.io]
    resources: [clusters]
    verbs: [get, list, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments]
    verbs: [get]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list]
  # Only for jobs that set `machine_config`. There is one kind for each node driver.
  # For pools of another Cluster API provider, add its group of machine templates.
  - apiGroups: [rke-machine-config.cattle.io]
    resources: ["*"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmjobs-rancher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: vmjobs-rancher
subjects:
  - kind: ServiceAccount
    name: vmjobs
