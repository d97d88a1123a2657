action: update
spec:
  cpu: {model: x86-64-v3}
disruption: restart
batch:
  id: cpu-v3
  canary: 1
  max_parallel: 10
  max_failures: 3
