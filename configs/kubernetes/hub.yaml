# A hub at http://hub:7400. It is one process on one disk, so it has exactly one replica.
apiVersion: v1
kind: ConfigMap
metadata:
  name: chunkrelay-hub
data:
  hub.toml: |
    [hub]
    listen = "0.0.0.0:7400"
    data_dir = "/data/hub"

    [transform]
    servers = ["dns+http://workers:7401"]

    [[child]]
    name = "search"
    kind = "opensearch"
    index = "products"
    servers = ["http://opensearch:9200"]
---
apiVersion: v1
kind: Service
metadata:
  name: hub
spec:
  clusterIP: None
  selector: { app: chunkrelay-hub }
  ports:
    - { name: http, port: 7400 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: chunkrelay-hub
spec:
  serviceName: hub
  replicas: 1
  selector:
    matchLabels: { app: chunkrelay-hub }
  template:
    metadata:
      labels: { app: chunkrelay-hub }
    spec:
      terminationGracePeriodSeconds: 60
      securityContext: { fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: hub
          image: chunkrelay:0.1.0
          args: [serve, --config, /settings/hub.toml]
          env:
            - name: CHUNKRELAY_TOKEN
              valueFrom:
                secretKeyRef: { name: chunkrelay, key: token }
          ports:
            - { name: http, containerPort: 7400 }
          readinessProbe:
            exec:
              command: [chunkrelay, ping, --server, "http://127.0.0.1:7400"]
            periodSeconds: 5
            timeoutSeconds: 6
          livenessProbe:
            tcpSocket: { port: http }
            periodSeconds: 20
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: settings, mountPath: /settings }
          resources:
            requests: { cpu: "1", memory: 512Mi }
      volumes:
        - name: settings
          configMap: { name: chunkrelay-hub }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
