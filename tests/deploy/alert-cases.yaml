# For `promtool test rules`. Samples are a minute apart, and a case with no `exp_alerts` expects silence.
rule_files: [../../deploy/monitoring/alerts.yaml]

tests:
  - name: one ready worker is enough, even if it has admitted nothing yet
    interval: 1m
    input_series:
      - {series: 'vmjobs_ready{job="vmjobs", instance="a"}', values: 1x20 0x5}
      - {series: 'vmjobs_ready{job="vmjobs", instance="b"}', values: 0x26}
      - {series: 'vmjobs_admitting{job="vmjobs", instance="a"}', values: 0x26}
    alert_rule_test:
      - {eval_time: 9m, alertname: VmjobsWorkerNotReady}
      - eval_time: 11m
        alertname: VmjobsWorkerNotReady
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs, instance: b}
            exp_annotations:
              summary: Worker b takes no jobs.
              runbook: docs/monitoring.md#vmjobsworkernotready
      - {eval_time: 22m, alertname: VmjobsNoAdmitter}
      - eval_time: 24m
        alertname: VmjobsNoAdmitter
        exp_alerts:
          - exp_labels: {severity: critical, job: vmjobs}
            exp_annotations: &no-admitter
              summary: No worker is ready, so no job is admitted or run.
              runbook: docs/monitoring.md#vmjobsnoadmitter

  - name: another installation does not hide that all workers are gone
    interval: 1m
    input_series:
      - {series: 'vmjobs_ready{job="vmjobs", instance="a"}', values: 1x5 stale}
      - {series: 'vmjobs_ready{job="staging", instance="c"}', values: 1x20}
    alert_rule_test:
      - eval_time: 9m
        alertname: VmjobsNoAdmitter
        exp_alerts: [{exp_labels: {severity: critical, job: vmjobs}, exp_annotations: *no-admitter}]

  - name: Redis fills, unless it tells of no limit
    interval: 1m
    input_series:
      - {series: 'vmjobs_redis_used_bytes{job="vmjobs", instance="a"}', values: 80x4 90x14 100x5}
      - {series: 'vmjobs_redis_full_bytes{job="vmjobs", instance="a"}', values: 100x25}
      - {series: 'vmjobs_redis_used_bytes{job="staging", instance="c"}', values: 100x25}
      - {series: 'vmjobs_redis_full_bytes{job="staging", instance="c"}', values: 0x25}
    alert_rule_test:
      - {eval_time: 14m, alertname: VmjobsRedisFilling}
      - eval_time: 16m
        alertname: VmjobsRedisFilling
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: Redis will soon be too full for new jobs.
              runbook: docs/monitoring.md#vmjobsredisfilling
      - {eval_time: 19m, alertname: VmjobsRedisFull}
      - eval_time: 22m
        alertname: VmjobsRedisFull
        exp_alerts:
          - exp_labels: {severity: critical, job: vmjobs}
            exp_annotations:
              summary: Redis is full, so new jobs are refused.
              runbook: docs/monitoring.md#vmjobsredisfull

  - name: a burst of events passes, and a pile that stays does not
    interval: 1m
    input_series:
      - {series: 'vmjobs_unsent_events{job="vmjobs", instance="a"}', values: 50000x2 0x8 20000x15}
    alert_rule_test:
      - {eval_time: 11m, alertname: VmjobsEventsStuck}
      - eval_time: 23m
        alertname: VmjobsEventsStuck
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: Events are piling up in Redis, and results are late.
              runbook: docs/monitoring.md#vmjobseventsstuck

  - name: no worker was ever scraped
    interval: 1m
    alert_rule_test:
      - eval_time: 3m
        alertname: VmjobsNoAdmitter
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *no-admitter}]

  - name: a loss is an alert while it is recovered, and for an hour after it was noticed
    interval: 1m
    input_series:
      - {series: 'vmjobs_recovering{job="vmjobs", instance="a"}', values: 0x4 1x1 0x70}
      - {series: 'vmjobs_redis_loss_timestamp_seconds{job="vmjobs", instance="a"}', values: 0x6 300x70}
    alert_rule_test:
      - {eval_time: 3m, alertname: VmjobsRedisLostWrites}
      - eval_time: 5m
        alertname: VmjobsRedisLostWrites
        exp_alerts: &lost-writes
          - exp_labels: {severity: critical, job: vmjobs}
            exp_annotations:
              summary: Redis has lost writes, or a worker is using the wrong one.
              runbook: docs/monitoring.md#vmjobsredislostwrites
      - {eval_time: 60m, alertname: VmjobsRedisLostWrites, exp_alerts: *lost-writes}
      - {eval_time: 70m, alertname: VmjobsRedisLostWrites}

  - name: a worker that is out alone is named, and none of a target that is down
    interval: 1m
    input_series:
      - {series: 'vmjobs_worker_serves{job="vmjobs", instance="a", target="lab"}', values: 1x10}
      - {series: 'vmjobs_worker_serves{job="vmjobs", instance="b", target="lab"}', values: 0x10}
      - {series: 'vmjobs_worker_serves{job="vmjobs", instance="b", target="edge"}', values: 0x10}
      - {series: 'vmjobs_target_up{job="vmjobs", instance="a", target="lab"}', values: 1x10}
      - {series: 'vmjobs_target_up{job="vmjobs", instance="a", target="edge"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: VmjobsWorkerOut}
      - eval_time: 6m
        alertname: VmjobsWorkerOut
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs, instance: b, target: lab}
            exp_annotations:
              summary: Worker b cannot use lab, though others can.
              runbook: docs/monitoring.md#vmjobsworkerout

  - name: settings that stay apart are one alert, and a rolling change is none
    interval: 1m
    input_series:
      - {series: 'vmjobs_settings_differing{job="vmjobs", instance="a"}', values: 1x10 0 2x40}
      - {series: 'vmjobs_settings_differing{job="vmjobs", instance="b"}', values: 1x10 0 2x40}
    alert_rule_test:
      - {eval_time: 35m, alertname: VmjobsSettingsDiffer}
      - eval_time: 45m
        alertname: VmjobsSettingsDiffer
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: Workers disagree on settings that they should share.
              runbook: docs/monitoring.md#vmjobssettingsdiffer

  - name: a target with no worker is not blamed on its platform
    interval: 1m
    input_series:
      - {series: 'vmjobs_target_up{job="vmjobs", instance="a", target="lab"}', values: 0x10}
      - {series: 'vmjobs_target_workers{job="vmjobs", instance="a", target="lab"}', values: 0x10}
      - {series: 'vmjobs_target_workers{job="vmjobs", instance="a", target="forgotten"}', values: 0x10}
      - {series: 'vmjobs_target_slots{job="vmjobs", instance="a", target="forgotten"}', values: 0x10}
      - {series: 'vmjobs_target_workers{job="vmjobs", instance="a", target="edge"}', values: 2 0x2 2x8}
    alert_rule_test:
      - {eval_time: 4m, alertname: VmjobsTargetWithoutWorker}
      - {eval_time: 7m, alertname: VmjobsTargetDown}
      - eval_time: 7m
        alertname: VmjobsTargetWithoutWorker
        exp_alerts:
          - exp_labels: {severity: critical, job: vmjobs, target: lab}
            exp_annotations:
              summary: No worker has target lab, so its jobs are admitted and never run.
              runbook: docs/monitoring.md#vmjobstargetwithoutworker

  - name: an upgrade that stands still is named, and two installations may differ
    interval: 1m
    input_series:
      - {series: 'vmjobs_build_info{job="vmjobs", instance="a", version="1.0.0"}', values: 1x130}
      - {series: 'vmjobs_build_info{job="vmjobs", instance="b", version="2.0.0"}', values: 1x130}
      - {series: 'vmjobs_build_info{job="staging", instance="c", version="3.0.0"}', values: 1x130}
      - {series: 'vmjobs_build_info{job="staging", instance="d", version="3.0.0"}', values: 1x130}
    alert_rule_test:
      - {eval_time: 110m, alertname: VmjobsVersionsDiffer}
      - eval_time: 125m
        alertname: VmjobsVersionsDiffer
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: Workers have been running different releases for two hours.
              runbook: docs/monitoring.md#vmjobsversionsdiffer

  - name: a refused reload and a paused batch each last until somebody acts
    interval: 1m
    input_series:
      - {series: 'vmjobs_reload_refused{job="vmjobs", instance="a"}', values: 1x8 0x3}
      - {series: 'vmjobs_batches_paused{job="vmjobs", instance="a"}', values: 2x8 0x3}
      - {series: 'vmjobs_batches_paused{job="vmjobs", instance="b"}', values: 2x8 0x3}
    alert_rule_test:
      - eval_time: 7m
        alertname: VmjobsReloadRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs, instance: a}
            exp_annotations:
              summary: Worker a has refused its new configuration, and keeps the old one.
              runbook: docs/monitoring.md#vmjobsreloadrefused
      - eval_time: 7m
        alertname: VmjobsBatchPaused
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: "Batches that are paused, and wait for a person: 2."
              runbook: docs/monitoring.md#vmjobsbatchpaused
      - {eval_time: 10m, alertname: VmjobsReloadRefused}
      - {eval_time: 10m, alertname: VmjobsBatchPaused}

  - name: a target that stays down is one alert, and a blip is none
    interval: 1m
    input_series:
      - {series: 'vmjobs_target_up{job="vmjobs", instance="a", target="lab"}', values: 1 0x3 1 0x10}
      - {series: 'vmjobs_target_up{job="vmjobs", instance="b", target="lab"}', values: 1 0x3 1 0x10}
      - {series: 'vmjobs_target_up{job="vmjobs", instance="a", target="edge"}', values: 1x16}
    alert_rule_test:
      - {eval_time: 4m, alertname: VmjobsTargetDown}
      - eval_time: 12m
        alertname: VmjobsTargetDown
        exp_alerts:
          - exp_labels: {severity: critical, job: vmjobs, target: lab}
            exp_annotations:
              summary: Target lab does not answer, or refuses the credential.
              runbook: docs/monitoring.md#vmjobstargetdown

  - name: a job in doubt is counted once, until it is resolved
    interval: 1m
    input_series:
      - {series: 'vmjobs_jobs_in_doubt{job="vmjobs", instance="a", target="lab"}', values: 0 1 1 0}
      - {series: 'vmjobs_jobs_in_doubt{job="vmjobs", instance="b", target="lab"}', values: 0 1 1 0}
    alert_rule_test:
      - eval_time: 1m
        alertname: VmjobsJobInDoubt
        exp_alerts:
          - exp_labels: {severity: critical, job: vmjobs, target: lab}
            exp_annotations:
              summary: "Jobs in doubt on lab: 1. Their VMs take no changes until someone decides."
              runbook: docs/monitoring.md#vmjobsjobindoubt
      - {eval_time: 3m, alertname: VmjobsJobInDoubt}

  - name: a line that stands still is old, unless its target is down
    interval: 1m
    input_series:
      - {series: 'vmjobs_backlog_oldest_timestamp_seconds{job="vmjobs", target="stuck"}', values: 0x70}
      - {series: 'vmjobs_backlog_oldest_timestamp_seconds{job="vmjobs", target="moving"}', values: 0+50x70}
      - {series: 'vmjobs_backlog_oldest_timestamp_seconds{job="vmjobs", target="down"}', values: 0x70}
      - {series: 'vmjobs_target_up{job="vmjobs", target="stuck"}', values: 1x70}
      - {series: 'vmjobs_target_up{job="vmjobs", target="down"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 60m, alertname: VmjobsBacklogOld}
      - eval_time: 67m
        alertname: VmjobsBacklogOld
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs, target: stuck}
            exp_annotations:
              summary: A job on stuck has been in line for over an hour.
              runbook: docs/monitoring.md#vmjobsbacklogold

  - name: failures add up over workers, and must be many, a large share, and not the callers' fault
    interval: 1m
    input_series:
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="lab", code="ok", fault="none"}', values: 0+6x30}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="lab", code="task_failed", fault="platform"}', values: 0+1x30}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="b", target="lab", code="expired", fault="vmjobs"}', values: 0+1x30}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="b", target="lab", code="not_found", fault="caller"}', values: 0+99x30}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="b", target="lab", code="cancelled", fault="none"}', values: 0+99x30}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="busy", code="ok", fault="none"}', values: 0+90x30}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="busy", code="task_failed", fault="platform"}', values: 0+10x30}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="quiet", code="task_failed", fault="platform"}', values: 0x10 2x20}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="misspelt", code="not_found", fault="caller"}', values: 0+12x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: VmjobsFailureRate}
      - eval_time: 20m
        alertname: VmjobsFailureRate
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs, target: lab}
            exp_annotations:
              summary: 25% of the jobs on lab failed in the last 15 minutes, through no fault of their callers.
              runbook: docs/monitoring.md#vmjobsfailurerate

  - name: one dead letter is enough, and a restart is none
    interval: 1m
    input_series:
      - {series: 'vmjobs_dead_letters_total{job="vmjobs", instance="a"}', values: 0x4 1x20 0x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: VmjobsDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: A producer is sending messages that are no jobs.
              runbook: docs/monitoring.md#vmjobsdeadletters
      - {eval_time: 28m, alertname: VmjobsDeadLetters}

  - name: one deleted queue is enough
    interval: 1m
    input_series:
      - {series: 'vmjobs_redeclared_total{job="vmjobs", instance="a"}', values: 0x4 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: VmjobsQueueDeleted}
      - eval_time: 5m
        alertname: VmjobsQueueDeleted
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: A queue or an exchange was deleted, and what it held is gone.
              runbook: docs/monitoring.md#vmjobsqueuedeleted

  - name: one refused dead message is enough, and a refused reply is none
    interval: 1m
    input_series:
      - {series: 'vmjobs_unpublished_messages_total{job="vmjobs", kind="dead"}', values: 0x4 1x5}
      - {series: 'vmjobs_unpublished_messages_total{job="vmjobs", kind="reply"}', values: 0+9x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: VmjobsMessagesRefused}
      - eval_time: 5m
        alertname: VmjobsMessagesRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: The dead queue refuses messages, which are lost.
              runbook: docs/monitoring.md#vmjobsmessagesrefused

  - name: one dropped result or expired event is enough, and a failed delivery is none
    interval: 1m
    input_series:
      - {series: 'vmjobs_results_dropped_total{job="vmjobs", instance="a"}', values: 0x4 1x5}
      - {series: 'vmjobs_webhook_events_total{job="vmjobs", webhook="billing", outcome="expired"}', values: 0x4 1x5}
      - {series: 'vmjobs_webhook_events_total{job="vmjobs", webhook="billing", outcome="failed"}', values: 0+9x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: VmjobsResultsDropped}
      - {eval_time: 4m, alertname: VmjobsWebhookEventsExpired}
      - eval_time: 5m
        alertname: VmjobsResultsDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs}
            exp_annotations:
              summary: The results queue is full, and drops results that nobody has read.
              runbook: docs/monitoring.md#vmjobsresultsdropped
      - eval_time: 5m
        alertname: VmjobsWebhookEventsExpired
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs, webhook: billing}
            exp_annotations:
              summary: Webhook billing has missed events for good.
              runbook: docs/monitoring.md#vmjobswebhookeventsexpired

  - name: a schedule is overdue from its time until a firing succeeds
    interval: 1m
    input_series:
      - {series: 'vmjobs_schedule_overdue_timestamp_seconds{job="vmjobs", instance="a", schedule="nightly"}', values: 330x8 86400x2}
      - {series: 'vmjobs_schedule_overdue_timestamp_seconds{job="vmjobs", instance="b", schedule="nightly"}', values: 330x8 86400x2}
    alert_rule_test:
      - {eval_time: 5m, alertname: VmjobsScheduleOverdue}
      - eval_time: 6m
        alertname: VmjobsScheduleOverdue
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs, schedule: nightly}
            exp_annotations:
              summary: Schedule nightly has not succeeded in time.
              runbook: docs/monitoring.md#vmjobsscheduleoverdue
      - {eval_time: 9m, alertname: VmjobsScheduleOverdue}

  - name: a fifth of the jobs failing pages until it stops, and neither callers' mistakes nor two jobs do
    interval: 1m
    input_series:
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="lab", code="ok", fault="none"}', values: 0+8x60}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="lab", code="task_failed", fault="platform"}', values: 0+2x30 60x30}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="misspelt", code="ok", fault="none"}', values: 0+1x60}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="misspelt", code="not_found", fault="caller"}', values: 0+50x60}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="quiet", code="task_failed", fault="platform"}', values: 0x18 2x42}
    promql_expr_test:
      - expr: round(vmjobs:burn_rate:1h)
        eval_time: 20m
        exp_samples: [{labels: '{job="vmjobs", target="lab", objective="success"}', value: 20}]
    alert_rule_test:
      - eval_time: 22m
        alertname: VmjobsBudgetBurnsFast
        exp_alerts:
          - exp_labels: {severity: critical, job: vmjobs, target: lab, objective: success}
            exp_annotations:
              summary: Jobs on lab are missing the objective for success by far.
              runbook: docs/monitoring.md#vmjobsbudgetburnsfast
      - {eval_time: 37m, alertname: VmjobsBudgetBurnsFast}

  - name: steady failures and slow jobs warn, and page nobody
    interval: 1m
    input_series:
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="flaky", code="ok", fault="none"}', values: 0+9x60}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="flaky", code="timeout", fault="platform"}', values: 0+1x60}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="good", code="ok", fault="none"}', values: 0+99x60}
      - {series: 'vmjobs_results_total{job="vmjobs", instance="a", target="good", code="timeout", fault="platform"}', values: 0+1x60}
      - {series: 'vmjobs_job_latency_seconds_count{job="vmjobs", client="portal", target="slow"}', values: 0+10x60}
      - {series: 'vmjobs_job_latency_seconds_bucket{job="vmjobs", client="portal", target="slow", le="900.0"}', values: 0+5x60}
      - {series: 'vmjobs_job_latency_seconds_count{job="vmjobs", client="portal", target="good"}', values: 0+10x60}
      - {series: 'vmjobs_job_latency_seconds_bucket{job="vmjobs", client="portal", target="good", le="900"}', values: 0+9x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: VmjobsBudgetBurnsSlowly}
      - {eval_time: 50m, alertname: VmjobsBudgetBurnsFast}
      - eval_time: 50m
        alertname: VmjobsBudgetBurnsSlowly
        exp_alerts:
          - exp_labels: {severity: warning, job: vmjobs, target: flaky, objective: success}
            exp_annotations:
              summary: Jobs on flaky keep missing the objective for success.
              runbook: docs/monitoring.md#vmjobsbudgetburnsslowly
          - exp_labels: {severity: warning, job: vmjobs, target: slow, objective: speed}
            exp_annotations:
              summary: Jobs on slow keep missing the objective for speed.
              runbook: docs/monitoring.md#vmjobsbudgetburnsslowly

  - name: the p99 of jobs that take 87.5 s, and the workers needed when each reports the same target
    interval: 1m
    input_series:
      - {series: 'vmjobs_job_latency_seconds_bucket{job="vmjobs", client="portal", target="lab", le="75"}', values: 0x10}
      - {series: 'vmjobs_job_latency_seconds_bucket{job="vmjobs", client="portal", target="lab", le="90"}', values: 0+5x10}
      - {series: 'vmjobs_job_latency_seconds_bucket{job="vmjobs", client="portal", target="lab", le="+Inf"}', values: 0+5x10}
      - {series: 'vmjobs_jobs_running{job="vmjobs", instance="a", target="lab"}', values: 16x10}
      - {series: 'vmjobs_jobs_runnable{job="vmjobs", instance="a", target="lab"}', values: 16x10}
      - {series: 'vmjobs_worker_capacity{job="vmjobs", instance="a"}', values: 8x10}
      - {series: 'vmjobs_jobs_running{job="vmjobs", instance="b", target="lab"}', values: 16x10}
      - {series: 'vmjobs_jobs_runnable{job="vmjobs", instance="b", target="lab"}', values: 16x10}
      - {series: 'vmjobs_worker_capacity{job="vmjobs", instance="b"}', values: 8x10}
    promql_expr_test:
      - expr: round(vmjobs:job_latency_seconds:p99_1h)
        eval_time: 10m
        exp_samples: [{labels: '{job="vmjobs", client="portal", target="lab"}', value: 90}]
      - expr: vmjobs:workers_needed
        eval_time: 10m
        exp_samples: [{labels: 'vmjobs:workers_needed{job="vmjobs"}', value: 4}]
