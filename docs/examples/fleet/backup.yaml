action: backup
params: {storage: pbs, keep_daily: 7, keep_weekly: 4}
batch: {id: backups, max_parallel: 4}
