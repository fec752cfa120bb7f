# Two groups, each a master and two slaves. The fields are described in docs/reference/resources.md.
apiVersion: gantry.rs/v1alpha1
kind: RocketCluster
metadata:
  name: orders
spec:
  broker:
    groups: 2
    replicas: 3
    storage:
      size: 10Gi
