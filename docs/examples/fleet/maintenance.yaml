action: update
spec:
  cpu: {sockets: 2}
disruption: restart
priority: bulk
batch: {id: two-sockets, max_parallel: 5}
