# Gives the running VM a second processor, more memory, a larger boot disk and a data disk. No restart.
key: demo-1-resize
target: kvm
vm: demo-1
action: update
spec:
  memory: 128MiB
  disks:
    vda: {size: 2GiB}
    vdb: {size: 1GiB}
  libvirt: {online_cpus: 2}
