# Prometheus rules for Gantry. The chart wraps this file as a PrometheusRule.
# Each operator replica reports every group, so their series are combined with max.
# gantry_cluster names the RocketCluster. So does cluster, unless Thanos has put the Kubernetes cluster's name there.
# Rules keep both, so that namesakes in two Kubernetes clusters stay apart.
groups:
  - name: gantry-availability
    rules:
      # The third part needs no operator: it takes the members that are still targets, whether or not they answer.
      # A member that says it is the master overrules all three. A new group has 15 minutes for its first election.
      - alert: GantryNoMaster
        expr: |
          (
            max by (namespace, cluster, gantry_cluster, group) (gantry_group_has_master) == 0
            or max by (namespace, cluster, gantry_cluster, group) (gantry_group_takes_sends) == 0
            or (
              group by (namespace, cluster, gantry_cluster, group) (
                last_over_time(gantry_broker_role{role="master"}[6h]) and on (namespace, pod, instance) up
              )
              unless on (namespace, cluster, gantry_cluster, group) gantry_group_has_master
            )
          )
          unless on (namespace, cluster, gantry_cluster, group) gantry_broker_role{role="master"} == 1
          unless on (namespace, cluster, gantry_cluster, group) gantry_restore_total_bytes
          unless on (namespace, cluster, gantry_cluster, group) (
            gantry_group_has_master
            unless on (namespace, cluster, gantry_cluster, group) last_over_time(gantry_group_last_failover_timestamp_seconds[15m])
            unless on (namespace, cluster, gantry_cluster, group) last_over_time(gantry_group_has_master[15m] offset 15m)
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A broker group has no master.
          description: "{{ $labels.group }} of {{ $labels.gantry_cluster }} takes no sends."
          runbook_url: docs/runbooks.md#gantrynomaster

      - alert: GantryTooFewInSync
        expr: |
          max by (namespace, cluster, gantry_cluster, group) (gantry_broker_in_sync_replicas < gantry_broker_min_in_sync_replicas)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A broker group refuses sends, since too few members are in sync.
          description: "{{ $labels.group }} of {{ $labels.gantry_cluster }} has {{ $value }} in sync, below minInSyncReplicas."
          runbook_url: docs/runbooks.md#gantrytoofewinsync

      # It needs no operator. The refusals of one failover have left the window long before the alert is due.
      - alert: GantrySendsRefused
        expr: |
          sum by (namespace, cluster, gantry_cluster, group) (
            rate(gantry_broker_refusals_total{cause=~"unavailable|isolated|no_master"}[2m])
          ) > 0
          unless on (namespace, cluster, gantry_cluster, group)
          ALERTS{alertname=~"GantryNoMaster|GantryTooFewInSync", alertstate="firing"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A broker group keeps refusing sends.
          description: "{{ $labels.group }} of {{ $labels.gantry_cluster }} cannot confirm writes."
          runbook_url: docs/runbooks.md#gantrysendsrefused

      - alert: GantryGroupStuck
        expr: |
          min by (namespace, cluster, gantry_cluster, group) (gantry_group_stuck) == 1
          unless on (namespace, cluster, gantry_cluster, group) ALERTS{alertname=~"GantryNoMaster|GantryTooFewInSync"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A broker group cannot recover by itself.
          description: "{{ $labels.group }} of {{ $labels.gantry_cluster }} cannot hold an election, or move its address."
          runbook_url: docs/runbooks.md#gantrygroupstuck

      # The second part needs no operator: the cluster had a name server, and still has a broker or such a target.
      - alert: GantryNoNameServer
        expr: |
          max by (namespace, cluster, gantry_cluster) (gantry_cluster_name_servers_ready) == 0
          or (
            group by (namespace, cluster, gantry_cluster) (
              last_over_time(gantry_namesrv_ready[6h]) and on (namespace, cluster, gantry_cluster) gantry_broker_ready
              or last_over_time(gantry_namesrv_ready[6h]) and on (namespace, pod, instance) up
            )
            unless on (namespace, cluster, gantry_cluster) gantry_namesrv_ready == 1
            unless on (namespace, cluster, gantry_cluster) gantry_cluster_name_servers_ready
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A cluster has no name server.
          description: "Clients of {{ $labels.gantry_cluster }} cannot start, or find a new topic."
          runbook_url: docs/runbooks.md#gantrynonameserver

  - name: gantry-risks
    rules:
      - alert: GantryGroupDegraded
        expr: |
          max by (namespace, cluster, gantry_cluster, group) (gantry_group_in_sync_replicas)
          < max by (namespace, cluster, gantry_cluster, group) (gantry_group_replicas)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A member of a broker group is not in sync.
          description: "{{ $labels.group }} of {{ $labels.gantry_cluster }} has only {{ $value }} in sync."
          runbook_url: docs/runbooks.md#gantrygroupdegraded

      # Counted minute by minute, since no operator pod need have seen them all. A replica that is scraped later shows
      # an election in the next minute, which the time of the last election tells from a new one.
      # A group of one has no successor to hand over to, so its rollouts are master_down too.
      - alert: GantryRepeatedFailovers
        expr: |
          sum by (namespace, cluster, gantry_cluster, group) (sum_over_time((
            max by (namespace, cluster, gantry_cluster, group, cause) (
              gantry_group_failovers_total{cause=~"master_down|master_silent|master_restarted|master_disk_slow"}
              - (gantry_group_failovers_total offset 1m or min_over_time(gantry_group_failovers_total[1m]))
            ) > 0
            unless on (namespace, cluster, gantry_cluster, group)
            max by (namespace, cluster, gantry_cluster, group) (gantry_group_last_failover_timestamp_seconds)
            == max by (namespace, cluster, gantry_cluster, group) (gantry_group_last_failover_timestamp_seconds offset 1m)
          )[30m:1m])) >= 3
          unless on (namespace, cluster, gantry_cluster, group) last_over_time(gantry_group_replicas[30m]) == 1
        labels: {severity: warning}
        annotations:
          summary: A broker group keeps losing its master.
          description: "{{ $labels.group }} of {{ $labels.gantry_cluster }} had {{ $value }} unplanned failovers in 30 minutes."
          runbook_url: docs/runbooks.md#gantryrepeatedfailovers

      # Other products label their targets as brokers too, so the cluster must be known as Gantry's.
      - alert: GantryServerNotScraped
        expr: |
          max by (namespace, cluster, gantry_cluster, pod) (up{component=~"broker|namesrv"}) == 0
          and on (namespace, cluster, gantry_cluster) (gantry_build_info or gantry_cluster_condition)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape a broker or name server.
          description: "Alerts that need the metrics of {{ $labels.pod }} of {{ $labels.gantry_cluster }} cannot fire."
          runbook_url: docs/runbooks.md#gantryservernotscraped

      # The window spans a restart of the member.
      - alert: GantryTailSetAside
        expr: |
          max by (namespace, cluster, gantry_cluster, group, member) (last_over_time(gantry_broker_set_aside_tails[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A broker has cut messages from its log, and set them aside.
          description: "{{ $labels.member }} of {{ $labels.gantry_cluster }} holds messages that consumers will not get."
          runbook_url: docs/runbooks.md#gantrytailsetaside

      - alert: GantryArchiveBehind
        expr: |
          group by (namespace, cluster, gantry_cluster, group) (
            time() - gantry_archive_newest_restorable_timestamp_seconds > 120 or gantry_archive_failing == 1
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A broker group's archive is behind, or fails.
          description: "New messages of {{ $labels.group }} of {{ $labels.gantry_cluster }} may have no backup, and its disks fill."
          runbook_url: docs/runbooks.md#gantryarchivebehind

      # An idle source gives a new moment every five minutes.
      - alert: GantryStandbyBehind
        expr: |
          group by (namespace, cluster, gantry_cluster, group) (
            gantry_restore_failing == 1
            or time() - gantry_restore_caught_up_timestamp_seconds > 120
            or time() - gantry_restore_reached_timestamp_seconds > 600
          )
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: A standby or a restore does not keep up with its source.
          description: "{{ $labels.group }} of {{ $labels.gantry_cluster }} lacks its source's latest messages."
          runbook_url: docs/runbooks.md#gantrystandbybehind

      - alert: GantryReplicaLag
        expr: |
          max by (namespace, cluster, gantry_cluster, group, replica) (gantry_broker_replication_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A slave is far behind its master.
          description: "{{ $labels.replica }} of {{ $labels.gantry_cluster }} is {{ $value | humanizeDuration }} behind."
          runbook_url: docs/runbooks.md#gantryreplicalag

      # A rebuilt member's copying stays in the hour's rate long after it has ended.
      - alert: GantryDiskFillingUp
        expr: |
          group by (namespace, cluster, gantry_cluster, group, member) (
            predict_linear(gantry_broker_disk_available_bytes[1h], 4 * 3600)
            < gantry_broker_disk_total_bytes * (1 - gantry_broker_disk_refusal_ratio)
            and predict_linear(gantry_broker_disk_available_bytes[10m], 4 * 3600)
            < gantry_broker_disk_total_bytes * (1 - gantry_broker_disk_refusal_ratio)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A broker's disk will be full within four hours.
          description: "At the last hour's rate, {{ $labels.member }} of {{ $labels.gantry_cluster }} will refuse sends."
          runbook_url: docs/runbooks.md#gantrydiskfillingup

      # A full disk hovers about the limit, as each deletion lets a few sends in.
      - alert: GantryDiskFull
        expr: |
          group by (namespace, cluster, gantry_cluster, group, member) (
            min_over_time(gantry_broker_disk_available_bytes[2m])
            <= gantry_broker_disk_total_bytes * (1 - gantry_broker_disk_refusal_ratio)
          )
        labels: {severity: critical}
        annotations:
          summary: A broker's disk is full.
          description: "{{ $labels.member }} of {{ $labels.gantry_cluster }} has no room for more messages."
          runbook_url: docs/runbooks.md#gantrydiskfull

      - alert: GantryStorageSizeExceeded
        expr: |
          group by (namespace, cluster, gantry_cluster, group, member) (gantry_broker_storage_size_exceeded == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A broker holds too much to be kept to storage.size.
          description: "{{ $labels.member }} of {{ $labels.gantry_cluster }} can fill its node's disk."
          runbook_url: docs/runbooks.md#gantrystoragesizeexceeded

      - alert: GantryInodesLow
        expr: |
          group by (namespace, cluster, gantry_cluster, group, member) (gantry_broker_disk_queues_left < 1000)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A broker's volume has inodes for fewer than 1,000 more queues.
          description: "{{ $labels.member }} of {{ $labels.gantry_cluster }} will refuse the first message of a new queue."
          runbook_url: docs/runbooks.md#gantryinodeslow

      - alert: GantryCertificateExpiring
        expr: |
          min by (namespace, cluster, gantry_cluster) (gantry_tls_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A TLS certificate expires within 14 days, or has expired.
          description: "The certificate of {{ $labels.gantry_cluster }} has {{ $value | humanizeDuration }} left."
          runbook_url: docs/runbooks.md#gantrycertificateexpiring

  - name: gantry-consumers
    rules:
      # The age spares a consumer that only trails a rising load. The max spares a moment with two masters' series.
      - alert: GantryConsumerLagGrowing
        expr: |
          sum by (namespace, cluster, gantry_cluster, consumer_group, topic) (
            max by (namespace, cluster, gantry_cluster, consumer_group, topic, node_id, is_retry) (rocketmq_consumer_lag_messages)
          )
          > sum by (namespace, cluster, gantry_cluster, consumer_group, topic) (
            max by (namespace, cluster, gantry_cluster, consumer_group, topic, node_id, is_retry) (
              last_over_time(rocketmq_consumer_lag_messages[2m] offset 15m)
            )
          )
          and on (namespace, cluster, gantry_cluster, consumer_group, topic)
          rocketmq_consumer_lag_latency_milliseconds{is_system="false"} > 5 * 60 * 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A consumer group is falling further behind.
          description: "{{ $labels.consumer_group }} is {{ $value }} messages behind on {{ $labels.topic }}."
          runbook_url: docs/runbooks.md#gantryconsumerlaggrowing

      - alert: GantryMessagesExpiring
        expr: max by (namespace, cluster, gantry_cluster, consumer_group, topic) (gantry_broker_retention_used_ratio) > 0.75
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Retention will soon delete messages that a consumer group has not consumed.
          description: "{{ $labels.consumer_group }} has messages in {{ $labels.topic }} that are near their end."
          runbook_url: docs/runbooks.md#gantrymessagesexpiring

      # A series can begin above 0, which increase() does not see.
      - alert: GantryMessagesMissed
        expr: |
          group by (namespace, cluster, gantry_cluster, consumer_group, topic) (
            increase(gantry_broker_missed_messages_total[1h]) > 0
            or gantry_broker_missed_messages_total > 0
            unless last_over_time(gantry_broker_missed_messages_total[1h] offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: Retention has deleted messages that a consumer group had not consumed.
          description: "{{ $labels.consumer_group }} will never get some messages of {{ $labels.topic }}."
          runbook_url: docs/runbooks.md#gantrymessagesmissed

      # The wait spares a rolling update that changes a filter. The broker's warning does not wait.
      - alert: GantryConsumersConflict
        expr: group by (namespace, cluster, gantry_cluster, consumer_group, kind) (gantry_broker_consumer_conflicts > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A consumer group's members are set up so that they skip or repeat messages.
          description: "{{ $labels.consumer_group }} of {{ $labels.gantry_cluster }} has the conflict {{ $labels.kind }}."
          runbook_url: docs/runbooks.md#gantryconsumersconflict

      # A new group's series can begin with a dead letter, which increase() does not see.
      - alert: GantryDeadLetters
        expr: |
          group by (namespace, cluster, gantry_cluster, consumer_group) (
            increase(rocketmq_send_to_dlq_messages_total[15m]) > 0
            or rocketmq_send_to_dlq_messages_total > 0
            unless last_over_time(rocketmq_send_to_dlq_messages_total[15m] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A consumer group has given up on messages.
          description: "{{ $labels.consumer_group }} of {{ $labels.gantry_cluster }} has new dead letters."
          runbook_url: docs/runbooks.md#gantrydeadletters

  - name: gantry-operator
    rules:
      - alert: GantryOperatorDown
        expr: |
          absent(gantry_operator_leader) unless on () gantry_build_info{component="up"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the Gantry operator answers.
          description: A master that fails now is not replaced.
          runbook_url: docs/runbooks.md#gantryoperatordown

      # Some operator runs, but not this cluster's, or it is cut off.
      - alert: GantryOperatorCutOff
        expr: |
          max by (namespace, cluster, gantry_cluster, group) (gantry_broker_operator_connections) == 0
          and on () gantry_operator_leader
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator is connected to a broker group.
          description: "If the master of {{ $labels.group }} of {{ $labels.gantry_cluster }} fails now, it is not replaced."
          runbook_url: docs/runbooks.md#gantryoperatorcutoff

      - alert: GantryOperatorHasNoLeader
        expr: |
          max by (namespace) (gantry_operator_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of the Gantry operator holds the Lease.
          description: No change to a resource is applied, and no status is written.
          runbook_url: docs/runbooks.md#gantryoperatorhasnoleader

      - alert: GantryOperatorFailing
        expr: |
          sum by (namespace, cluster, gantry_cluster, controller) (rate(gantry_operator_reconciles_total{result="error"}[5m]))
          / sum by (namespace, cluster, gantry_cluster, controller) (rate(gantry_operator_reconciles_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The Gantry operator keeps failing to apply a cluster's resources.
          description: "Most rounds of the {{ $labels.controller }} controller fail for {{ $labels.gantry_cluster }}."
          runbook_url: docs/runbooks.md#gantryoperatorfailing
