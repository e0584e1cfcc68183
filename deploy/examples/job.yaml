# A Job that starts again when it is ended for a reclaim, without using up its retries.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
  template:
    metadata:
      labels:
        kai.scheduler/queue: default-queue
      annotations:
        nvidia.com/container.main.gpu-memory.request: 2Gi
        nvidia.com/container.main.gpu-memory.limit: 16Gi
        sublet/on-reclaim: terminate
    spec:
      schedulerName: kai-scheduler
      restartPolicy: Never
      containers:
        - name: main
          image: my-training:1
