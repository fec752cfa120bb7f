# promtool's unit tests of the alerts. tests/alerts/check runs them.
rule_files: [../../charts/gantry/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: an election is no outage, and nor is one confused replica
    interval: 1m
    input_series:
      - {series: 'gantry_group_has_master{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x"}', values: 1 0 1x3 0x10}
      - {series: 'gantry_group_has_master{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="y"}', values: 1 0 1x8 0x5}
      - {series: 'gantry_group_stuck{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0x10 1x10}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: GantryNoMaster, eval_time: 1m}
      - {alertname: GantryNoMaster, eval_time: 10m}
      - alertname: GantryNoMaster
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations: &GantryNoMaster
              summary: A broker group has no master.
              description: a of mq takes no sends.
              runbook_url: docs/runbooks.md#gantrynomaster
      - {alertname: GantryGroupStuck, eval_time: 16m}

  - name: where cluster names the Kubernetes cluster, a healthy RocketCluster hides neither its neighbour nor its namesake
    interval: 1m
    input_series:
      - {series: 'gantry_broker_role{namespace="shop", cluster="east", gantry_cluster="other", group="a", role="master"}', values: 1x5}
      - {series: 'gantry_broker_role{namespace="shop", cluster="west", gantry_cluster="mq", group="a", role="master"}', values: 1x5}
      - {series: 'gantry_group_has_master{namespace="shop", cluster="east", gantry_cluster="mq", group="a"}', values: 0x5}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="east", gantry_cluster="mq", group="a"}', values: 1x5}
    alert_rule_test:
      - alertname: GantryNoMaster
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: east, gantry_cluster: mq, group: a}
            exp_annotations: *GantryNoMaster

  - name: the record names a master that is gone
    interval: 1m
    input_series:
      - {series: 'gantry_group_has_master{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1x10}
      - {series: 'gantry_group_takes_sends{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1 0x9}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1x20}
      - {series: 'gantry_broker_role{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", role="master"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: GantryNoMaster, eval_time: 4m}
      - alertname: GantryNoMaster
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations: *GantryNoMaster

  - name: without an operator, the master and then the slave stop answering
    interval: 1m
    input_series:
      - {series: 'gantry_broker_role{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", role="master", pod="a-0"}', values: 1x4 stale}
      - {series: 'gantry_broker_role{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", role="master", pod="a-1"}', values: 0x9 stale}
      - {series: 'up{namespace="shop", pod="a-0"}', values: 1x4 0x55 stale}
      - {series: 'up{namespace="shop", pod="a-1"}', values: 1x9 0x50 stale}
    alert_rule_test:
      - {alertname: GantryNoMaster, eval_time: 4m}
      - alertname: GantryNoMaster
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations: *GantryNoMaster
      - alertname: GantryNoMaster
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations: *GantryNoMaster
      - {alertname: GantryNoMaster, eval_time: 62m}

  - name: a master and a name server that only Prometheus cannot reach
    interval: 1m
    input_series:
      - {series: 'gantry_group_has_master{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1x20}
      - {series: 'gantry_group_takes_sends{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1x20}
      - {series: 'gantry_cluster_name_servers_ready{namespace="shop", cluster="mq", gantry_cluster="mq"}', values: 1x20}
      - {series: 'gantry_broker_role{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", role="master", pod="a-0"}', values: 1 stale}
      - {series: 'gantry_namesrv_ready{namespace="shop", cluster="mq", gantry_cluster="mq", pod="n"}', values: 1 stale}
      - {series: 'up{namespace="shop", pod="a-0"}', values: 1 0x19}
      - {series: 'up{namespace="shop", pod="n"}', values: 1 0x19}
    alert_rule_test:
      - {alertname: GantryNoMaster, eval_time: 15m}
      - {alertname: GantryNoNameServer, eval_time: 15m}

  - name: the record is lost while the master serves, and then the master goes
    interval: 1m
    input_series:
      - {series: 'gantry_group_has_master{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1 0x12}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1 stale}
      - {series: 'gantry_broker_role{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", role="master"}', values: 1x7 stale}
    alert_rule_test:
      - {alertname: GantryNoMaster, eval_time: 7m}
      - alertname: GantryNoMaster
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations: *GantryNoMaster

  - name: a new group waits for its volumes, and then for too long
    interval: 1m
    input_series:
      - {series: 'gantry_group_has_master{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0x20}
      - {series: 'gantry_group_takes_sends{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0x20}
    alert_rule_test:
      - {alertname: GantryNoMaster, eval_time: 2m}
      - {alertname: GantryNoMaster, eval_time: 14m}
      - alertname: GantryNoMaster
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations: *GantryNoMaster

  - name: a failover refuses some sends, and later a slave dies without an operator
    interval: 1m
    input_series:
      - {series: 'gantry_broker_refusals_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", cause="no_master"}', values: 0 40 90x30}
      - {series: 'gantry_broker_refusals_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", cause="unavailable"}', values: 0x14 10+10x15}
      - {series: 'gantry_broker_refusals_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", cause="no_topic"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: GantrySendsRefused, eval_time: 3m}
      - {alertname: GantrySendsRefused, eval_time: 6m}
      - {alertname: GantrySendsRefused, eval_time: 7m}
      - {alertname: GantrySendsRefused, eval_time: 14m}
      - alertname: GantrySendsRefused
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations:
              summary: A broker group keeps refusing sends.
              description: a of mq cannot confirm writes.
              runbook_url: docs/runbooks.md#gantrysendsrefused

  - name: refusals for want of a master are one alert
    interval: 1m
    input_series:
      - {series: 'gantry_broker_refusals_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", cause="no_master"}', values: 0+10x20}
      - {series: 'gantry_group_has_master{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0x20}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: GantrySendsRefused, eval_time: 10m}

  - name: a name server restarts, a broker stays out of reach, and another product's is not ours
    interval: 1m
    input_series:
      - {series: 'gantry_cluster_condition{namespace="shop", cluster="mq", gantry_cluster="mq"}', values: 1x20}
      - {series: 'up{namespace="shop", cluster="mq", gantry_cluster="mq", component="namesrv", pod="n"}', values: 0x4 1x15}
      - {series: 'up{namespace="shop", cluster="mq", gantry_cluster="mq", component="broker", pod="a-0"}', values: 1 0x19}
      - {series: 'up{namespace="shop", cluster="other", gantry_cluster="other", component="broker", pod="p"}', values: 0x20}
    alert_rule_test:
      - {alertname: GantryServerNotScraped, eval_time: 10m}
      - alertname: GantryServerNotScraped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, pod: a-0}
            exp_annotations:
              summary: Prometheus cannot scrape a broker or name server.
              description: Alerts that need the metrics of a-0 of mq cannot fire.
              runbook_url: docs/runbooks.md#gantryservernotscraped

  - name: members drop out one by one
    interval: 1m
    input_series:
      - {series: 'gantry_group_replicas{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 3x40}
      - {series: 'gantry_group_in_sync_replicas{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 3x4 2x19 1x15}
      - {series: 'gantry_broker_in_sync_replicas{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 3x4 2x19 1x15}
      - {series: 'gantry_broker_min_in_sync_replicas{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 2x40}
      - {series: 'gantry_group_stuck{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0x24 1x15}
    alert_rule_test:
      - {alertname: GantryGroupDegraded, eval_time: 19m}
      - alertname: GantryGroupDegraded
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations:
              summary: A member of a broker group is not in sync.
              description: a of mq has only 2 in sync.
              runbook_url: docs/runbooks.md#gantrygroupdegraded
      - {alertname: GantryTooFewInSync, eval_time: 24m}
      - alertname: GantryTooFewInSync
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations:
              summary: A broker group refuses sends, since too few members are in sync.
              description: a of mq has 1 in sync, below minInSyncReplicas.
              runbook_url: docs/runbooks.md#gantrytoofewinsync
      - {alertname: GantryGroupStuck, eval_time: 35m}

  - name: one replica and then both cannot write the record
    interval: 1m
    input_series:
      - {series: 'gantry_group_stuck{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x"}', values: 1x20}
      - {series: 'gantry_group_stuck{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="y"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: GantryGroupStuck, eval_time: 9m}
      - alertname: GantryGroupStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations:
              summary: A broker group cannot recover by itself.
              description: a of mq cannot hold an election, or move its address.
              runbook_url: docs/runbooks.md#gantrygroupstuck

  - name: the operator sees the name servers go
    interval: 1m
    input_series:
      - {series: 'gantry_cluster_name_servers_ready{namespace="shop", cluster="mq", gantry_cluster="mq"}', values: 2 1x4 0x5}
    alert_rule_test:
      - {alertname: GantryNoNameServer, eval_time: 5m}
      - alertname: GantryNoNameServer
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq}
            exp_annotations: &GantryNoNameServer
              summary: A cluster has no name server.
              description: Clients of mq cannot start, or find a new topic.
              runbook_url: docs/runbooks.md#gantrynonameserver

  - name: without an operator, the name servers' pods go, and then the whole cluster
    interval: 1m
    input_series:
      - {series: 'gantry_namesrv_ready{namespace="shop", cluster="mq", gantry_cluster="mq", pod="n"}', values: 1x4 stale}
      - {series: 'gantry_namesrv_ready{namespace="shop", cluster="mq", gantry_cluster="mq", pod="m"}', values: 1 stale}
      - {series: 'gantry_broker_ready{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1x30 stale}
    alert_rule_test:
      - {alertname: GantryNoNameServer, eval_time: 4m}
      - alertname: GantryNoNameServer
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq}
            exp_annotations: *GantryNoNameServer
      - {alertname: GantryNoNameServer, eval_time: 32m}

  - name: nothing answers at all
    interval: 1m
    input_series:
      - {series: 'gantry_namesrv_ready{namespace="shop", cluster="mq", gantry_cluster="mq", pod="n"}', values: 1 stale}
      - {series: 'up{namespace="shop", pod="n"}', values: 1 0x10}
    alert_rule_test:
      - alertname: GantryNoNameServer
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq}
            exp_annotations: *GantryNoNameServer

  - name: two replicas count the same failovers, and planned ones are no trouble
    interval: 1m
    input_series:
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x", cause="master_down"}', values: 0x4 1x4 2x60}
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x", cause="master_silent"}', values: 0x19 1x50}
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="y", cause="master_down"}', values: 0x4 1x4 2x60}
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="y", cause="master_silent"}', values: 0x19 1x50}
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x", cause="switchover"}', values: 0+1x70}
    alert_rule_test:
      - {alertname: GantryRepeatedFailovers, eval_time: 19m}
      - alertname: GantryRepeatedFailovers
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations: &GantryRepeatedFailovers
              summary: A broker group keeps losing its master.
              description: a of mq had 3 unplanned failovers in 30 minutes.
              runbook_url: docs/runbooks.md#gantryrepeatedfailovers
      - {alertname: GantryRepeatedFailovers, eval_time: 45m}

  - name: no operator pod sees all three failovers
    interval: 1m
    input_series:
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x", cause="master_down"}', values: 0x4 1x2 2x2 stale}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x"}', values: 1x4 300x2 480x2 stale}
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="y", cause="master_down"}', values: _x12 0x3 1x9}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="y"}', values: _x12 480x3 960x9}
    alert_rule_test:
      - {alertname: GantryRepeatedFailovers, eval_time: 15m}
      - alertname: GantryRepeatedFailovers
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations: *GantryRepeatedFailovers

  - name: one replica shows each of two failovers a minute after the other
    interval: 1m
    input_series:
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x", cause="master_down"}', values: 0x4 1x4 2x9}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x"}', values: 1x4 300x4 600x9}
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="y", cause="master_down"}', values: 0x5 1x4 2x9}
      - {series: 'gantry_group_last_failover_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="y"}', values: 1x5 300x4 600x9}
    alert_rule_test:
      - {alertname: GantryRepeatedFailovers, eval_time: 15m}

  - name: a group of one is rolled out again and again
    interval: 1m
    input_series:
      - {series: 'gantry_group_failovers_total{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", pod="x", cause="master_down"}', values: 0+1x10}
      - {series: 'gantry_group_replicas{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 1x10}
    alert_rule_test:
      - {alertname: GantryRepeatedFailovers, eval_time: 10m}

  - name: a tail is set aside, outlasts a restart, and is sent again
    interval: 1m
    input_series:
      - {series: 'gantry_broker_set_aside_tails{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 0 0 1 1 stale _ _ 1 0 0}
    alert_rule_test:
      - {alertname: GantryTailSetAside, eval_time: 1m}
      - alertname: GantryTailSetAside
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a, member: a-0}
            exp_annotations:
              summary: A broker has cut messages from its log, and set them aside.
              description: a-0 of mq holds messages that consumers will not get.
              runbook_url: docs/runbooks.md#gantrytailsetaside
      - {alertname: GantryTailSetAside, eval_time: 9m}

  - name: a slave catches up once, and then stays behind
    interval: 1m
    input_series:
      - {series: 'gantry_broker_replication_lag_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", replica="a-1"}', values: 90x3 0x5 120x10}
    alert_rule_test:
      - {alertname: GantryReplicaLag, eval_time: 3m}
      - {alertname: GantryReplicaLag, eval_time: 9m}
      - alertname: GantryReplicaLag
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a, replica: a-1}
            exp_annotations:
              summary: A slave is far behind its master.
              description: a-1 of mq is 2m 0s behind.
              runbook_url: docs/runbooks.md#gantryreplicalag

  - name: a disk reaches the point of refusal, not zero, after ten hours
    interval: 1m
    input_series:
      - {series: 'gantry_broker_disk_available_bytes{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 700-1x590 90x9}
      - {series: 'gantry_broker_disk_total_bytes{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 1000x600}
      - {series: 'gantry_broker_disk_refusal_ratio{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 0.9x600}
    alert_rule_test:
      - {alertname: GantryDiskFillingUp, eval_time: 5h50m}
      - alertname: GantryDiskFillingUp
        eval_time: 6h20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a, member: a-0}
            exp_annotations:
              summary: A broker's disk will be full within four hours.
              description: At the last hour's rate, a-0 of mq will refuse sends.
              runbook_url: docs/runbooks.md#gantrydiskfillingup
      - {alertname: GantryDiskFull, eval_time: 9h50m}
      - alertname: GantryDiskFull
        eval_time: 9h52m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a, member: a-0}
            exp_annotations:
              summary: A broker's disk is full.
              description: a-0 of mq has no room for more messages.
              runbook_url: docs/runbooks.md#gantrydiskfull

  - name: a store is too large for its size, until the size is raised
    interval: 1m
    input_series:
      - {series: 'gantry_broker_storage_size_exceeded{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 1x10 0x10}
    alert_rule_test:
      - alertname: GantryStorageSizeExceeded
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a, member: a-0}
            exp_annotations:
              summary: A broker holds too much to be kept to storage.size.
              description: a-0 of mq can fill its node's disk.
              runbook_url: docs/runbooks.md#gantrystoragesizeexceeded
      - {alertname: GantryStorageSizeExceeded, eval_time: 12m}

  - name: new queues use up a volume's inodes
    interval: 1m
    input_series:
      - {series: 'gantry_broker_disk_queues_left{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 2000-100x20}
    alert_rule_test:
      - {alertname: GantryInodesLow, eval_time: 10m}
      - alertname: GantryInodesLow
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a, member: a-0}
            exp_annotations:
              summary: A broker's volume has inodes for fewer than 1,000 more queues.
              description: a-0 of mq will refuse the first message of a new queue.
              runbook_url: docs/runbooks.md#gantryinodeslow

  - name: a rebuilt member copies the log in ten minutes
    interval: 1m
    input_series:
      - {series: 'gantry_broker_disk_available_bytes{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 1000-60x10 400x60}
      - {series: 'gantry_broker_disk_total_bytes{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 1000x70}
      - {series: 'gantry_broker_disk_refusal_ratio{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 0.9x70}
    alert_rule_test:
      - {alertname: GantryDiskFillingUp, eval_time: 20m}
      - {alertname: GantryDiskFillingUp, eval_time: 30m}
      - {alertname: GantryDiskFillingUp, eval_time: 45m}

  - name: retention keeps a disk level
    interval: 1m
    input_series:
      - {series: 'gantry_broker_disk_available_bytes{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 250-2x19 250-2x19 250-2x19 250-2x19 250-2x19 250-2x19}
      - {series: 'gantry_broker_disk_total_bytes{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 1000x600}
      - {series: 'gantry_broker_disk_refusal_ratio{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", member="a-0"}', values: 0.9x600}
    alert_rule_test:
      - {alertname: GantryDiskFillingUp, eval_time: 100m}
      - {alertname: GantryDiskFull, eval_time: 100m}

  - name: one pod keeps an old certificate, until it is renewed
    interval: 1m
    input_series:
      - {series: 'gantry_tls_certificate_expiry_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", pod="a-0"}', values: 87600x29 7776000x10}
      - {series: 'gantry_tls_certificate_expiry_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", pod="a-1"}', values: 7776000x40}
    alert_rule_test:
      - alertname: GantryCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq}
            exp_annotations:
              summary: A TLS certificate expires within 14 days, or has expired.
              description: The certificate of mq has 1d 0h 0m 0s left.
              runbook_url: docs/runbooks.md#gantrycertificateexpiring
      - {alertname: GantryCertificateExpiring, eval_time: 31m}

  - name: a backlog grows through a failover
    interval: 1m
    input_series:
      - {series: 'rocketmq_consumer_lag_messages{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="billing", topic="T", pod="a-0"}', values: 0+10x19 stale}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="billing", topic="T", is_system="false", pod="a-0"}', values: 0+60000x19 stale}
      - {series: 'rocketmq_consumer_lag_messages{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="billing", topic="T", pod="a-1"}', values: _x20 200+10x20}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="billing", topic="T", is_system="false", pod="a-1"}', values: _x20 1200000+60000x20}
    alert_rule_test:
      - {alertname: GantryConsumerLagGrowing, eval_time: 20m}
      - alertname: GantryConsumerLagGrowing
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, consumer_group: billing, topic: T}
            exp_annotations:
              summary: A consumer group is falling further behind.
              description: billing is 360 messages behind on T.
              runbook_url: docs/runbooks.md#gantryconsumerlaggrowing

  - name: backlogs that shrink, stand still, or are only seconds old
    interval: 1m
    input_series:
      - {series: 'rocketmq_consumer_lag_messages{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="draining", topic="T"}', values: 9000-10x40}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="draining", topic="T", is_system="false"}', values: 900000x40}
      - {series: 'rocketmq_consumer_lag_messages{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="idle", topic="T"}', values: 50x40}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="idle", topic="T", is_system="false"}', values: 900000x40}
      - {series: 'rocketmq_consumer_lag_messages{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="busy", topic="T"}', values: 0+1000x40}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="busy", topic="T", is_system="false"}', values: 4000x40}
    alert_rule_test:
      - {alertname: GantryConsumerLagGrowing, eval_time: 40m}

  - name: a stopped consumer's messages near their end, and are then deleted
    interval: 1m
    input_series:
      - {series: 'gantry_broker_retention_used_ratio{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="billing", topic="T"}', values: 0+0.01x99 0x90}
      - {series: 'gantry_broker_missed_messages_total{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="billing", topic="T"}', values: 0x99 60x90}
    alert_rule_test:
      - {alertname: GantryMessagesExpiring, eval_time: 74m}
      - alertname: GantryMessagesExpiring
        eval_time: 78m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, consumer_group: billing, topic: T}
            exp_annotations:
              summary: Retention will soon delete messages that a consumer group has not consumed.
              description: billing has messages in T that are near their end.
              runbook_url: docs/runbooks.md#gantrymessagesexpiring
      - {alertname: GantryMessagesMissed, eval_time: 99m}
      - alertname: GantryMessagesMissed
        eval_time: 101m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, consumer_group: billing, topic: T}
            exp_annotations:
              summary: Retention has deleted messages that a consumer group had not consumed.
              description: billing will never get some messages of T.
              runbook_url: docs/runbooks.md#gantrymessagesmissed
      - {alertname: GantryMessagesMissed, eval_time: 170m}

  - name: filters differ during a rolling update, and later for good on both broker groups
    interval: 1m
    input_series:
      - {series: 'gantry_broker_consumer_conflicts{namespace="shop", cluster="mq", gantry_cluster="mq", group="broker-a", consumer_group="billing", kind="different_filters"}', values: 1x3 stale _x5 1x10 stale}
      - {series: 'gantry_broker_consumer_conflicts{namespace="shop", cluster="mq", gantry_cluster="mq", group="broker-b", consumer_group="billing", kind="different_filters"}', values: _x10 1x10 stale}
    alert_rule_test:
      - {alertname: GantryConsumersConflict, eval_time: 3m}
      - {alertname: GantryConsumersConflict, eval_time: 7m}
      - alertname: GantryConsumersConflict
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, consumer_group: billing, kind: different_filters}
            exp_annotations:
              summary: A consumer group's members are set up so that they skip or repeat messages.
              description: billing of mq has the conflict different_filters.
              runbook_url: docs/runbooks.md#gantryconsumersconflict
      - {alertname: GantryConsumersConflict, eval_time: 22m}

  - name: the first dead letter, and a later one
    interval: 1m
    input_series:
      - {series: 'rocketmq_send_to_dlq_messages_total{namespace="shop", cluster="mq", gantry_cluster="mq", consumer_group="billing", topic="T"}', values: _x10 1x39 2x30}
    alert_rule_test:
      - {alertname: GantryDeadLetters, eval_time: 9m}
      - alertname: GantryDeadLetters
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, consumer_group: billing}
            exp_annotations: &GantryDeadLetters
              summary: A consumer group has given up on messages.
              description: billing of mq has new dead letters.
              runbook_url: docs/runbooks.md#gantrydeadletters
      - {alertname: GantryDeadLetters, eval_time: 40m}
      - alertname: GantryDeadLetters
        eval_time: 51m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, consumer_group: billing}
            exp_annotations: *GantryDeadLetters
      - {alertname: GantryDeadLetters, eval_time: 70m}

  - name: the operator loses a replica, then its Lease, then the other replica
    interval: 1m
    input_series:
      - {series: 'gantry_operator_leader{namespace="ops", pod="x"}', values: 1x4 stale}
      - {series: 'gantry_operator_leader{namespace="ops", pod="y"}', values: 0x5 1x8 0x9 stale}
      - {series: 'gantry_broker_operator_connections{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 2x4 1x19 0x15}
    alert_rule_test:
      - {alertname: GantryOperatorHasNoLeader, eval_time: 14m}
      - alertname: GantryOperatorHasNoLeader
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: No replica of the Gantry operator holds the Lease.
              description: No change to a resource is applied, and no status is written.
              runbook_url: docs/runbooks.md#gantryoperatorhasnoleader
      - {alertname: GantryOperatorDown, eval_time: 24m}
      - alertname: GantryOperatorDown
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the Gantry operator answers.
              description: A master that fails now is not replaced.
              runbook_url: docs/runbooks.md#gantryoperatordown
      - {alertname: GantryOperatorCutOff, eval_time: 35m}

  - name: gantry up needs no operator
    interval: 1m
    input_series:
      - {series: 'gantry_build_info{component="up"}', values: 1x20}
    alert_rule_test:
      - {alertname: GantryOperatorDown, eval_time: 20m}

  - name: a running operator loses one group
    interval: 1m
    input_series:
      - {series: 'gantry_operator_leader', values: 1x20}
      - {series: 'gantry_broker_operator_connections{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 2x9 0x10}
    alert_rule_test:
      - {alertname: GantryOperatorCutOff, eval_time: 9m}
      - alertname: GantryOperatorCutOff
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations:
              summary: No operator is connected to a broker group.
              description: If the master of a of mq fails now, it is not replaced.
              runbook_url: docs/runbooks.md#gantryoperatorcutoff

  - name: some rounds fail, and then all
    interval: 1m
    input_series:
      - {series: 'gantry_operator_reconciles_total{namespace="shop", cluster="mq", gantry_cluster="mq", controller="cluster", result="success"}', values: 0+10x20 200x20}
      - {series: 'gantry_operator_reconciles_total{namespace="shop", cluster="mq", gantry_cluster="mq", controller="cluster", result="error"}', values: 0+1x20 26+6x20}
    alert_rule_test:
      - {alertname: GantryOperatorFailing, eval_time: 20m}
      - alertname: GantryOperatorFailing
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, controller: cluster}
            exp_annotations:
              summary: The Gantry operator keeps failing to apply a cluster's resources.
              description: Most rounds of the cluster controller fail for mq.
              runbook_url: docs/runbooks.md#gantryoperatorfailing

  - name: the archive keeps up, and then stops
    interval: 1m
    input_series:
      - {series: 'gantry_archive_newest_restorable_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0+60x10 600x10}
      - {series: 'gantry_archive_failing{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0 1 0x19}
    alert_rule_test:
      - {alertname: GantryArchiveBehind, eval_time: 12m}
      - alertname: GantryArchiveBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations:
              summary: A broker group's archive is behind, or fails.
              description: New messages of a of mq may have no backup, and its disks fill.
              runbook_url: docs/runbooks.md#gantryarchivebehind

  - name: a standby has no master, follows an idle source, and then one that has stopped
    interval: 1m
    input_series:
      - {series: 'gantry_broker_role{namespace="shop", cluster="mq", gantry_cluster="mq", group="a", role="master", pod="p", instance="i"}', values: 0x30}
      - {series: 'up{namespace="shop", pod="p", instance="i"}', values: 1x30}
      - {series: 'gantry_restore_total_bytes{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 9x30}
      - {series: 'gantry_restore_caught_up_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0+60x30}
      - {series: 'gantry_restore_reached_timestamp_seconds{namespace="shop", cluster="mq", gantry_cluster="mq", group="a"}', values: 0x4 300x4 600x20}
    alert_rule_test:
      - {alertname: GantryNoMaster, eval_time: 20m}
      - {alertname: GantryStandbyBehind, eval_time: 15m}
      - alertname: GantryStandbyBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, cluster: mq, gantry_cluster: mq, group: a}
            exp_annotations:
              summary: A standby or a restore does not keep up with its source.
              description: a of mq lacks its source's latest messages.
              runbook_url: docs/runbooks.md#gantrystandbybehind
