# Takes a snapshot named by the time, and keeps the newest seven.
key: demo-1-snapshot
target: kvm
vm: demo-1
action: snapshot
params: {prefix: nightly-, keep: 7, with_memory: true}
