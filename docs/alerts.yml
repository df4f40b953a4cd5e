# Sample Prometheus rules. They assume that the executors are scraped as job="selection-executor".
groups:
  - name: selection-executor
    rules:
      - alert: SelectionSessionWaiting
        expr: max(selection_oldest_unbuilt_seconds) > 600
        annotations:
          summary: A session has waited 10 minutes. Run `session list --stuck`, then `diagnose`.
      - alert: SelectionTaskOutOfRetries
        expr: max(selection_tasks_out_of_retries) > 0
        annotations:
          summary: No scan will try this task again. Run `session list --stuck`, then `diagnose`.
      - alert: SelectionTaskUnreadable
        expr: sum(increase(selection_tasks_left_alone_total{cause="unreadable"}[5m])) > 0
        annotations:
          summary: A task's row cannot be read, so it is not built. The scan's result names the row.
      - alert: SelectionTaskLeftUntouched
        expr: sum(increase(selection_tasks_left_alone_total{cause="digest"}[5m])) > 0
        annotations:
          summary: Tasks wait because a digest in the profile does not fit the platform. Run `doctor`.
      - alert: SelectionTaskLocked
        expr: sum(increase(selection_tasks_left_alone_total{cause="locked"}[5m])) > 0
        annotations:
          summary: Another transaction has kept a task's row locked for a whole lease. Find and end it.
      - alert: SelectionWorkersDying
        expr: sum(increase(selection_takeovers_total[30m])) > 2
        annotations:
          summary: Tasks keep being taken over. Look for restarts, pauses or a lease that is too short.
      - alert: SelectionDatabaseAway
        expr: selection_database_up == 0 and selection_database_read_only == 0
        for: 2m
        annotations:
          summary: This executor cannot reach its database.
      - alert: SelectionDatabaseReadOnly
        expr: selection_database_read_only == 1
        for: 1m
        annotations:
          summary: DATABASE_URL leads to a read-only server. Make its address lead to the primary.
      - alert: SelectionNoScans
        expr: sum(increase(xxl_runs_total[5m])) == 0 or absent(up{job="selection-executor"} == 1)
        for: 1m
        annotations:
          summary: Nothing is being triggered. Check that the scan job is started and an executor is up.
      - alert: SelectionExecutorUnregistered
        expr: max by (instance) (xxl_registered) == 0
        for: 2m
        annotations:
          summary: No admin takes this executor's heartbeat. Its process log says why.
      - alert: SelectionResultsUndelivered
        expr: min_over_time(xxl_undelivered_results[5m]) > 0
        annotations:
          summary: Results are waiting for an admin, whose console shows those runs as running.
      - alert: SelectionJournalDegraded
        expr: xxl_journal_degraded == 1
        for: 1m
        annotations:
          summary: The data directory's disk is full or stalled, so a crash would lose run results.
      - alert: SelectionJournalDamaged
        expr: xxl_journal_damaged_files > 0
        annotations:
          summary: A damaged runs.sqlite was moved aside. Check the disk, then remove runs.damaged-*.
      - alert: SelectionShadowDiffers
        expr: sum(increase(selection_shadow_sessions_total{verdict="DIFFERENT"}[1h])) > 0
        annotations:
          summary: A stored work set differs from what we would build. The run's log names it; run `compare`.
      - alert: SelectionShadowInconclusive
        expr: sum(increase(selection_shadow_sessions_total{verdict="INCONCLUSIVE"}[1h])) > 0
        annotations:
          summary: A stored work set could be neither confirmed nor refuted. The run's log says why.
