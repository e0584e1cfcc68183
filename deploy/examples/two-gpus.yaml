# 8Gi on each of two GPUs.
apiVersion: v1
kind: Pod
metadata:
  name: two-gpus
  labels:
    kai.scheduler/queue: default-queue
  annotations:
    gpu-fraction-num-devices: "2"
    nvidia.com/container.trainer.gpu-memory.request: 8Gi
spec:
  schedulerName: kai-scheduler
  restartPolicy: Never
  containers:
    - name: trainer
      image: my-trainer:1
