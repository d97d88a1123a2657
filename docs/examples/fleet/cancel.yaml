key: order-1234-cancel
target: lab
vm: cust-1234
action: delete
params: {force: true} # even if it runs
expect:
  uid: 00000000-0000-0000-0000-000000000000 # the `resource.uid` of the order's result
