# Example rules for Prometheus. operations.md says what to do about each.
# They take a job to be one service, with one store.
groups:
  - name: gulo
    rules:
      - alert: GuloQueueBehind
        expr: |
          max by (job, gulo_queue) (gulo_queue_oldest_age_seconds) > 300
          unless max by (job, gulo_queue) (gulo_queue_paused) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: A message on queue {{ $labels.gulo_queue }} has been due for over 5 minutes.

      - alert: GuloQueuePaused
        expr: max by (job, gulo_queue) (gulo_queue_paused) == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: Queue {{ $labels.gulo_queue }} has been paused for an hour.

      - alert: GuloBreakerOpen
        expr: max by (job, gulo_queue) (avg_over_time(gulo_queue_breaker_open[10m])) > 0.5
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The breaker of queue {{ $labels.gulo_queue }} keeps opening.

      - alert: GuloDeadLetters
        expr: max by (job, gulo_queue) (gulo_queue_depth{gulo_state="dead"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Queue {{ $labels.gulo_queue }} has dead letters.

      - alert: GuloSagaStuck
        expr: max by (job, gulo_saga) (gulo_saga_stuck) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: An instance of saga {{ $labels.gulo_saga }} waits for an operator.

      - alert: GuloStoreFailing
        expr: |
          sum by (job) (rate(gulo_store_duration_seconds_count{gulo_failed="true"}[5m]))
          / sum by (job) (rate(gulo_store_duration_seconds_count[5m])) > 0.05
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Over 5% of the operations on the store fail.

      # A counter first appears at 1, where increase() sees no change. The second half catches that.
      - alert: GuloOutcomeUnknown
        expr: |
          sum by (job, gulo_operation) (
            increase(gulo_claims_total{gulo_outcome="OUTCOME_UNKNOWN"}[15m]) > 0
            or (gulo_claims_total{gulo_outcome="OUTCOME_UNKNOWN"} unless gulo_claims_total offset 15m)
          )
        labels: { severity: page }
        annotations:
          summary: Nobody knows whether a call of {{ $labels.gulo_operation }} took effect.

      - alert: GuloHandlerOverdue
        expr: |
          sum by (job, gulo_operation) (
            increase(gulo_handler_overdue_total[15m]) > 0
            or (gulo_handler_overdue_total unless gulo_handler_overdue_total offset 15m)
          )
        labels: { severity: ticket }
        annotations:
          summary: Handler {{ $labels.gulo_operation }} ran long past its timeout.
