# Topics and a consumer group for the cluster in cluster.yaml. docs/operations/topics.md describes them.
apiVersion: gantry.rs/v1alpha1
kind: RocketTopic
metadata:
  name: order-events
spec:
  cluster: orders
  topicName: Order_Events
  queues: 8
---
apiVersion: gantry.rs/v1alpha1
kind: RocketTopic
metadata:
  name: payments
spec:
  cluster: orders
  queues: 4
  ordered: true
---
apiVersion: gantry.rs/v1alpha1
kind: RocketConsumerGroup
metadata:
  name: billing
spec:
  cluster: orders
  retries: 5
  broadcast: false
