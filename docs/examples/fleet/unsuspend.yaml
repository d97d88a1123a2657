key: invoice-77-paid
target: lab
vm: cust-1234
action: update
spec:
  labels: {suspended: null}
  autostart: true
  power: running
