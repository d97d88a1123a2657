# The portal gives every job this `expect`.
target: lab
vm: cust-1234
action: start
expect:
  labels: {suspended: null}
