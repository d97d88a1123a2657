action: update
spec:
  labels: {backup: nightly}
batch: {id: enable-backups}
