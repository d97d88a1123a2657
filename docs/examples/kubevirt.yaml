# Makes a VM from a cloud image, snapshots it, and gives it more cores and disk.
key: shop-1-create
target: lab
vm: shop-1
action: ensure
params: {wait_for: address}
spec:
  cpu: {sockets: 1, cores: 2}
  memory: 4GiB
  image: https://images.example.com/debian-13.qcow2
  disks:
    root: {size: 20GiB, storage: fast}
  nics:
    default: {network: pod}
    storage: {network: infra/storage-net}
  cloud_init:
    user: debian
    ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExample ops]
  labels: {team: web}
  power: running
  kubevirt:
    run_strategy: RerunOnFailure
    instance_labels: {app: shop}
    cpu: {requests: 500m}
    disks:
      root: {access_modes: [ReadWriteMany]}
    nics:
      default: {ports: [{port: 443, name: https}]}
---
key: shop-1-snapshot
target: lab
vm: shop-1
action: snapshot
params: {snapshot: pre-resize}
---
key: shop-1-resize
target: lab
vm: shop-1
action: update
after: [shop-1-snapshot]
disruption: restart
spec:
  cpu: {cores: 4}
  disks:
    root: {size: 40GiB}
