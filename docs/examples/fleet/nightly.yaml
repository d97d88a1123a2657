action: snapshot
params: {prefix: nightly-, keep: 7}
priority: bulk
