# Cuts the power, and deletes the VM with its disks and snapshots.
key: demo-1-delete
target: kvm
vm: demo-1
action: delete
params: {force: true}
