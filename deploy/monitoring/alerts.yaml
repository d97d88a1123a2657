# `job` is Prometheus's label for one installation's workers. Each of them reports the gauges of every
# target, so those are taken with max or min, and counters with sum.
groups:
  - name: vmjobs
    rules:
      - alert: VmjobsNoAdmitter
        # The broker makes any ready worker the admitter. Workers that are gone have no series at all.
        expr: |
          (group by (job) (last_over_time(vmjobs_ready[6h])) unless on (job) vmjobs_ready == 1)
          or absent_over_time(vmjobs_ready[6h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready, so no job is admitted or run.
          runbook: docs/monitoring.md#vmjobsnoadmitter

      - alert: VmjobsWorkerNotReady
        expr: vmjobs_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} takes no jobs.
          runbook: docs/monitoring.md#vmjobsworkernotready

      - alert: VmjobsRedisLostWrites
        expr: |
          group by (job) (vmjobs_recovering == 1 or time() - (vmjobs_redis_loss_timestamp_seconds > 0) < 3600)
        labels: {severity: critical}
        annotations:
          summary: Redis has lost writes, or a worker is using the wrong one.
          runbook: docs/monitoring.md#vmjobsredislostwrites

      - alert: VmjobsRedisFilling
        expr: max by (job) (vmjobs_redis_used_bytes / (vmjobs_redis_full_bytes > 0)) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis will soon be too full for new jobs.
          runbook: docs/monitoring.md#vmjobsredisfilling

      - alert: VmjobsRedisFull
        expr: max by (job) (vmjobs_redis_used_bytes / (vmjobs_redis_full_bytes > 0)) > 0.99
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis is full, so new jobs are refused.
          runbook: docs/monitoring.md#vmjobsredisfull

      - alert: VmjobsEventsStuck
        expr: max by (job) (vmjobs_unsent_events) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Events are piling up in Redis, and results are late.
          runbook: docs/monitoring.md#vmjobseventsstuck

      - alert: VmjobsTargetDown
        expr: max by (job, target) (vmjobs_target_up) == 0 unless on (job, target) vmjobs_target_workers == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Target {{ $labels.target }} does not answer, or refuses the credential.
          runbook: docs/monitoring.md#vmjobstargetdown

      - alert: VmjobsTargetWithoutWorker
        # One that was forgotten has no slots, and is listed only for its jobs in doubt.
        expr: max by (job, target) (vmjobs_target_workers) == 0 unless on (job, target) vmjobs_target_slots == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker has target {{ $labels.target }}, so its jobs are admitted and never run.
          runbook: docs/monitoring.md#vmjobstargetwithoutworker

      - alert: VmjobsWorkerOut
        expr: vmjobs_worker_serves == 0 and on (job, target) vmjobs_target_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} cannot use {{ $labels.target }}, though others can.
          runbook: docs/monitoring.md#vmjobsworkerout

      - alert: VmjobsSettingsDiffer
        # A rolling change is over sooner.
        expr: max by (job) (vmjobs_settings_differing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Workers disagree on settings that they should share.
          runbook: docs/monitoring.md#vmjobssettingsdiffer

      - alert: VmjobsVersionsDiffer
        expr: count by (job) (group by (job, version) (vmjobs_build_info)) > 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Workers have been running different releases for two hours.
          runbook: docs/monitoring.md#vmjobsversionsdiffer

      - alert: VmjobsReloadRefused
        expr: vmjobs_reload_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} has refused its new configuration, and keeps the old one.
          runbook: docs/monitoring.md#vmjobsreloadrefused

      - alert: VmjobsBatchPaused
        expr: max by (job) (vmjobs_batches_paused) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Batches that are paused, and wait for a person: {{ $value }}."
          runbook: docs/monitoring.md#vmjobsbatchpaused

      - alert: VmjobsJobInDoubt
        expr: max by (job, target) (vmjobs_jobs_in_doubt) > 0
        labels: {severity: critical}
        annotations:
          summary: "Jobs in doubt on {{ $labels.target }}: {{ $value }}. Their VMs take no changes until someone decides."
          runbook: docs/monitoring.md#vmjobsjobindoubt

      - alert: VmjobsBacklogOld
        # A target that is down has its own alert. A paused one is not exempt, since pauses get forgotten.
        expr: |
          time() - min by (job, target) (vmjobs_backlog_oldest_timestamp_seconds) > 3600
          unless on (job, target) vmjobs_target_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job on {{ $labels.target }} has been in line for over an hour.
          runbook: docs/monitoring.md#vmjobsbacklogold

      - alert: VmjobsFailureRate
        expr: |
          (sum by (job, target) (increase(vmjobs_results_total{fault=~"platform|vmjobs"}[15m])) >= 5)
          / sum by (job, target) (increase(vmjobs_results_total{fault!="caller", code!~"cancelled|dependency_failed"}[15m]))
          > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the jobs on {{ $labels.target }} failed in the last 15 minutes, through no fault of their callers."
          runbook: docs/monitoring.md#vmjobsfailurerate

      - alert: VmjobsDeadLetters
        expr: sum by (job) (increase(vmjobs_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A producer is sending messages that are no jobs.
          runbook: docs/monitoring.md#vmjobsdeadletters

      - alert: VmjobsResultsDropped
        expr: sum by (job) (increase(vmjobs_results_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The results queue is full, and drops results that nobody has read.
          runbook: docs/monitoring.md#vmjobsresultsdropped

      - alert: VmjobsQueueDeleted
        expr: sum by (job) (increase(vmjobs_redeclared_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A queue or an exchange was deleted, and what it held is gone.
          runbook: docs/monitoring.md#vmjobsqueuedeleted

      - alert: VmjobsMessagesRefused
        # A subscriber's or a producer's own queue is theirs to watch.
        expr: sum by (job) (increase(vmjobs_unpublished_messages_total{kind="dead"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The dead queue refuses messages, which are lost.
          runbook: docs/monitoring.md#vmjobsmessagesrefused

      - alert: VmjobsWebhookEventsExpired
        expr: sum by (job, webhook) (increase(vmjobs_webhook_events_total{outcome=~"expired|dropped"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Webhook {{ $labels.webhook }} has missed events for good.
          runbook: docs/monitoring.md#vmjobswebhookeventsexpired

      - alert: VmjobsScheduleOverdue
        expr: time() > max by (job, schedule) (vmjobs_schedule_overdue_timestamp_seconds)
        labels: {severity: warning}
        annotations:
          summary: Schedule {{ $labels.schedule }} has not succeeded in time.
          runbook: docs/monitoring.md#vmjobsscheduleoverdue

  # A burn rate of 1 misses an objective by exactly as much as it allows. The long windows take five misses, so that a
  # quiet target pages nobody for one job.
  - name: vmjobs-objectives
    rules:
      # Of the jobs that could have succeeded, this share does.
      - record: vmjobs:objective
        labels: {objective: success}
        expr: vector(0.99)
      # This share ends within 900 seconds, which is the `le` below.
      - record: vmjobs:objective
        labels: {objective: speed}
        expr: vector(0.95)

      - record: vmjobs:burn_rate:5m
        labels: {objective: success}
        expr: |
          sum by (job, target) (increase(vmjobs_results_total{fault=~"platform|vmjobs"}[5m]))
          / sum by (job, target) (increase(vmjobs_results_total{fault!="caller", code!~"cancelled|dependency_failed"}[5m]))
          / scalar(1 - vmjobs:objective{objective="success"})
      - record: vmjobs:burn_rate:30m
        labels: {objective: success}
        expr: |
          sum by (job, target) (increase(vmjobs_results_total{fault=~"platform|vmjobs"}[30m]))
          / sum by (job, target) (increase(vmjobs_results_total{fault!="caller", code!~"cancelled|dependency_failed"}[30m]))
          / scalar(1 - vmjobs:objective{objective="success"})
      - record: vmjobs:burn_rate:1h
        labels: {objective: success}
        expr: |
          (sum by (job, target) (increase(vmjobs_results_total{fault=~"platform|vmjobs"}[1h])) >= 5)
          / sum by (job, target) (increase(vmjobs_results_total{fault!="caller", code!~"cancelled|dependency_failed"}[1h]))
          / scalar(1 - vmjobs:objective{objective="success"})
      - record: vmjobs:burn_rate:6h
        labels: {objective: success}
        expr: |
          (sum by (job, target) (increase(vmjobs_results_total{fault=~"platform|vmjobs"}[6h])) >= 5)
          / sum by (job, target) (increase(vmjobs_results_total{fault!="caller", code!~"cancelled|dependency_failed"}[6h]))
          / scalar(1 - vmjobs:objective{objective="success"})
      - record: vmjobs:burn_rate:30m
        labels: {objective: speed}
        expr: |
          (sum by (job, target) (increase(vmjobs_job_latency_seconds_count[30m]))
            - sum by (job, target) (increase(vmjobs_job_latency_seconds_bucket{le=~"900(.0)?"}[30m])))
          / sum by (job, target) (increase(vmjobs_job_latency_seconds_count[30m]))
          / scalar(1 - vmjobs:objective{objective="speed"})
      - record: vmjobs:burn_rate:6h
        labels: {objective: speed}
        expr: |
          (sum by (job, target) (increase(vmjobs_job_latency_seconds_count[6h]))
            - sum by (job, target) (increase(vmjobs_job_latency_seconds_bucket{le=~"900(.0)?"}[6h])) >= 5)
          / sum by (job, target) (increase(vmjobs_job_latency_seconds_count[6h]))
          / scalar(1 - vmjobs:objective{objective="speed"})

      - record: vmjobs:job_latency_seconds:p99_1h
        expr: histogram_quantile(0.99, sum by (job, client, target, le) (rate(vmjobs_job_latency_seconds_bucket[1h])))
      - record: vmjobs:workers_needed
        expr: |
          sum by (job) (max by (job, target) (vmjobs_jobs_running + vmjobs_jobs_runnable))
          / avg by (job) (vmjobs_worker_capacity)

      - alert: VmjobsBudgetBurnsFast
        # 2% of thirty days' budget in an hour, and still going on.
        expr: vmjobs:burn_rate:1h > 14.4 and vmjobs:burn_rate:5m > 14.4
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Jobs on {{ $labels.target }} are missing the objective for {{ $labels.objective }} by far.
          runbook: docs/monitoring.md#vmjobsbudgetburnsfast

      - alert: VmjobsBudgetBurnsSlowly
        # 5% of it in six hours.
        expr: vmjobs:burn_rate:6h > 6 and vmjobs:burn_rate:30m > 6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.target }} keep missing the objective for {{ $labels.objective }}.
          runbook: docs/monitoring.md#vmjobsbudgetburnsslowly
