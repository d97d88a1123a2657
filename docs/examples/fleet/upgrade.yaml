key: before
action: snapshot
params: {snapshot: before-upgrade}
not_before: 2030-01-12T02:00:00+01:00
batch: {id: upgrade}
---
key: resize
after: [before]
action: update
spec: {memory: 4GiB}
disruption: restart
