# A cluster that clients outside Kubernetes can reach. Their address is status.listeners[0].nameServerAddress.
# docs/operations/external-clients.md describes listeners.
apiVersion: gantry.rs/v1alpha1
kind: RocketCluster
metadata:
  name: external
spec:
  broker:
    storage:
      size: 1Gi
  listeners:
    - name: outside
      type: NodePort
