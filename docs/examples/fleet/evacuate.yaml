action: migrate
params:
  exclude_nodes: [pve1] # each VM goes to the other node with the most free memory
batch:
  id: evacuate-pve1
  max_parallel: 3
  max_failures: 2
