# What a worker needs for a KubeVirt target. Apply it in the namespace that holds the VMs:
#
#   kubectl apply --namespace vms --filename kubevirt.yaml
#
# For a worker that runs in another namespace, name its own account in the RoleBinding.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vmjobs
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vmjobs-kubevirt
rules:
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, create, patch, delete]
  # Deleting an instance by its uid is the one restart that cannot happen twice.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get, list, delete]
  - apiGroups: [subresources.kubevirt.io]
    resources:
      - virtualmachines/start
      - virtualmachines/stop
      - virtualmachines/restart
      - virtualmachineinstances/pause
      - virtualmachineinstances/unpause
    verbs: [update]
  # `list` finds the disks that go with a VM. `patch` keeps a detached one. `create` and `delete` are for rebuild,
  # and `delete` also clears up a new disk that cannot be filled.
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes]
    verbs: [get, list, create, patch, delete]
  # `list` likewise. `patch` is for growing a disk.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, patch]

  # Each rule from here on serves one feature, and can be left out with it.
  # cloud_init.password and cloud_init.user_data, and other cloud-init data of more than 2048 bytes.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create]
  # Stopping a VM whose start is stuck. Only its status can take a queued start back.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines/status]
    verbs: [update]
  # migrate. Here and below, `delete` clears up an operation that cannot go on.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstancemigrations]
    verbs: [get, create, delete]
  # snapshot and delete_snapshot. Rollback, and clone from a snapshot, need `list` too.
  - apiGroups: [snapshot.kubevirt.io]
    resources: [virtualmachinesnapshots]
    verbs: [get, list, create, delete]
  # clone from a snapshot, and for a dry run of rollback to tell what a snapshot holds.
  - apiGroups: [snapshot.kubevirt.io]
    resources: [virtualmachinesnapshotcontents]
    verbs: [get]
  # Clearing up the claims that a rollback or clone had begun to make when it failed.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [delete]
  # rollback
  - apiGroups: [snapshot.kubevirt.io]
    resources: [virtualmachinerestores]
    verbs: [get, list, create, delete]
  # clone
  - apiGroups: [clone.kubevirt.io]
    resources: [virtualmachineclones]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmjobs-kubevirt
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: vmjobs-kubevirt
subjects:
  - kind: ServiceAccount
    name: vmjobs
