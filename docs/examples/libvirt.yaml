# Creates and starts a VM, with room to gain processors and memory while it runs.
key: demo-1-create
target: kvm
vm: demo-1
action: create
spec:
  image: idle.qcow2 # A volume in the target's pool, such as a distribution's cloud image.
  cpu: {cores: 4}
  memory: 64MiB
  disks:
    vda: {size: 1GiB}
  nics:
    net0: {network: user} # Or a libvirt network such as `default`, or `bridge:br0`.
  cloud_init:
    user: ops
    ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIExampleExampleExampleExampleExampleExampleA ops]
    addresses:
      net0: {ip: dhcp}
  labels: {team: web}
  power: running
  libvirt: {online_cpus: 1, max_memory: 128MiB}
