key: ticket-88-reinstall
target: lab
vm: cust-1234
action: rebuild
expect:
  labels: {suspended: null}
spec:
  image: local:import/debian-13.qcow2
