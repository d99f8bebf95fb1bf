# Workers behind a headless Service, which a run follows as dns+http://workers:7401.
#
#   kubectl create secret generic chunkrelay --from-literal=token="$(openssl rand -hex 16)"
apiVersion: v1
kind: Service
metadata:
  name: workers
spec:
  clusterIP: None
  selector: { app: chunkrelay-worker }
  ports:
    - { name: http, port: 7401 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chunkrelay-worker
spec:
  replicas: 4
  selector:
    matchLabels: { app: chunkrelay-worker }
  template:
    metadata:
      labels: { app: chunkrelay-worker }
    spec:
      containers:
        - name: worker
          image: chunkrelay:0.1.0
          args: [worker, --listen, "0.0.0.0:7401", --jq, ".title |= ascii_upcase"]
          env:
            - name: CHUNKRELAY_TOKEN
              valueFrom:
                secretKeyRef: { name: chunkrelay, key: token }
          ports:
            - { name: http, containerPort: 7401 }
          # An httpGet probe cannot read the token from a Secret.
          readinessProbe:
            exec:
              command: [chunkrelay, ping, --server, "http://127.0.0.1:7401"]
            periodSeconds: 5
            timeoutSeconds: 6
          livenessProbe:
            tcpSocket: { port: http }
            periodSeconds: 20
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 2Gi }
