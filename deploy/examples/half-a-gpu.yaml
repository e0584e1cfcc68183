# Half of a GPU. KAI works out the size when it places the Pod.
apiVersion: v1
kind: Pod
metadata:
  name: half-a-gpu
  labels:
    kai.scheduler/queue: default-queue
  annotations:
    gpu-fraction: "0.5"
spec:
  schedulerName: kai-scheduler
  containers:
    - name: main
      image: my-model:1
