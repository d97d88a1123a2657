# The panel names the customer in every job.
owner: acme
actor: jo@acme.example
target: lab
vm: cust-1234
action: start
