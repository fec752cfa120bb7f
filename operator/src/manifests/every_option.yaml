# A cluster that sets every option. The tests pin the digests of its manifests.
apiVersion: gantry.rs/v1alpha1
kind: RocketCluster
metadata: {name: orders}
spec:
  image: example.com/gantry:2
  auth: {enabled: true}
  tls: {secretName: orders-tls, mode: Permissive, clientAuth: Require}
  failover: {policy: Resync, detectAfterSeconds: 7}
  networkPolicy:
    enabled: true
    from:
      - namespaceSelector: {matchLabels: {team: shop}}
      - ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}
  listeners:
    - {name: nodes, type: NodePort, firstNodePort: 30000, advertisedHost: mq.example.com, allowAnonymous: true}
    - name: cloud
      type: LoadBalancer
      annotations: {example.com/host: "{group}.example.com"}
      loadBalancerSourceRanges: [192.0.2.0/24]
  nameServer:
    replicas: 3
    resources: {}
    affinity: {podAntiAffinity: {}}
    tolerations: []
    topologySpreadConstraints: []
    env: [{name: TZ, value: ""}, {name: TZ, value: UTC}]
    annotations: {prometheus.io/scrape: "false"}
    securityContext: {}
    containerSecurityContext: {}
  broker:
    groups: 2
    replicas: 4
    minInSyncReplicas: 3
    brokerRole: ASYNC_MASTER
    flushDiskType: ASYNC_FLUSH
    storage: {size: 1.5Gi, storageClassName: fast, whenDeleted: Delete, whenScaled: Delete}
    config: {maxMessageSize: 1024, defaultTopicQueueNums: 2, metricsExporterType: DISABLE}
    resources: {requests: {cpu: 1, memory: 1024Mi}, limits: {cpu: "2.5"}}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]
    tolerations: [{key: mq, operator: Exists, effect: NoExecute, tolerationSeconds: 30}]
    nodeSelector: {pool: mq}
    topologySpreadConstraints:
      - {topologyKey: zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
      - {topologyKey: rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}
    priorityClassName: high
    labels: {team: shop, gantry.rs/group: other}
    annotations: {note: "1", gantry.rs/revision: other, gantry.rs/secret-digest: other, gantry.rs/auth: other}
    env:
      - {name: POD_IP, value: other}
      - {name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1}}}
    imagePullSecrets: [{name: registry}]
    securityContext: {runAsUser: 7, sysctls: [], seccompProfile: {type: Localhost, localhostProfile: mq.json}}
    containerSecurityContext: {readOnlyRootFilesystem: false, runAsUser: 8, capabilities: {add: [NET_BIND_SERVICE]}}
