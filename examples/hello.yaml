# Sends a message to the cluster in cluster.yaml and reads it back, with the key and the address in its administrator's
# Secret. The result is in: kubectl logs job/hello
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  template:
    spec:
      restartPolicy: OnFailure
      initContainers:
        - name: send
          image: &image localhost/gantry:dev
          args: [send, DemoTopic, Hello RocketMQ]
          env: &admin
            - name: NAMESRV_ADDR
              valueFrom: {secretKeyRef: {name: orders-admin, key: nameServerAddress}}
            - name: GANTRY_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: orders-admin, key: accessKey}}
            - name: GANTRY_SECRET_KEY
              valueFrom: {secretKeyRef: {name: orders-admin, key: secretKey}}
          securityContext: &restricted
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: consume
          image: *image
          args: [consume, DemoTopic]
          env: *admin
          securityContext: *restricted
