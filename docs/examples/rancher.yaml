# Adds a pool of tainted workers to the cluster `prod`, and later shrinks it.
key: prod-gpu-add
target: lab
pool: prod/gpu
action: ensure
params: {wait_for: ready, timeout: 30m}
spec:
  quantity: 3
  worker_role: true
  machine_config: {kind: VmwarevsphereConfig, name: large}
  drain_before_delete: true
  drain_before_delete_timeout: 10m
  rolling_update: {max_unavailable: 0, max_surge: 25%}
  unhealthy_node_timeout: 5m
  max_unhealthy: 40%
  taints:
    - {key: example.com/gpu, effect: NoSchedule}
  machine_labels: {example.com/gpu: "true"}
---
key: prod-gpu-shrink
target: lab
pool: prod/gpu
action: update
disruption: restart
spec: {quantity: 1}
