# A small cluster for development: one name server, and one group on small volumes.
apiVersion: gantry.rs/v1alpha1
kind: RocketCluster
metadata:
  name: minimal
spec:
  nameServer:
    replicas: 1
  broker:
    storage:
      size: 1Gi
    config:
      defaultTopicQueueNums: 4
