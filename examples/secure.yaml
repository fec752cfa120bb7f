# A cluster that serves only known clients, over TLS. docs/operations/users.md describes it. It waits for its certificate:
#   kubectl create secret tls secure-tls --cert tls.crt --key tls.key
apiVersion: gantry.rs/v1alpha1
kind: RocketCluster
metadata:
  name: secure
spec:
  auth:
    enabled: true
  tls:
    secretName: secure-tls
  networkPolicy:
    enabled: true
---
apiVersion: gantry.rs/v1alpha1
kind: RocketTopic
metadata:
  name: checkouts
spec:
  cluster: secure
  topicName: Shop_Checkouts
---
# Its key is generated into the Secret shop-credentials.
apiVersion: gantry.rs/v1alpha1
kind: RocketUser
metadata:
  name: shop
spec:
  cluster: secure
  topics:
    - {prefix: Shop_, publish: true, subscribe: true}
  groups:
    - {prefix: shop-}
---
apiVersion: gantry.rs/v1alpha1
kind: RocketUser
metadata:
  name: on-call
spec:
  cluster: secure
  admin: true
