# Guaranteed 4Gi, and may borrow up to 16Gi while that memory is idle.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  labels:
    kai.scheduler/queue: default-queue
  annotations:
    nvidia.com/container.notebook.gpu-memory.request: 4Gi
    nvidia.com/container.notebook.gpu-memory.limit: 16Gi
spec:
  schedulerName: kai-scheduler
  containers:
    - name: notebook
      image: my-notebook:1
