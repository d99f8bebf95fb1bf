# One file in eight shards. A pod that is replaced resumes its shard from the shared volume.
# Afterwards: cat /data/out-?.jsonl
apiVersion: batch/v1
kind: Job
metadata:
  name: chunkrelay-shards
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 5
  # The pod before must have let go of the output.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # Bad settings, or finished with rejects. Another try would change neither.
      - action: FailIndex
        onExitCodes: { operator: In, values: [2, 3] }
      - action: Ignore
        onPodConditions:
          - { type: DisruptionTarget, status: "True" }
  template:
    spec:
      restartPolicy: Never
      securityContext: { fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: run
          image: chunkrelay:0.1.0
          args:
            - run
            - /data/in.jsonl
            - --shard=$(SHARD)/8
            - --output=/data/out-$(SHARD).jsonl
            - --server=dns+http://workers:7401
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: CHUNKRELAY_TOKEN
              valueFrom:
                secretKeyRef: { name: chunkrelay, key: token }
          volumeMounts:
            - { name: data, mountPath: /data }
          resources:
            requests: { cpu: "1", memory: 256Mi }
      volumes:
        # Your own claim, with the access mode ReadWriteMany.
        - name: data
          persistentVolumeClaim: { claimName: records }
