# Servers whose kernels run side by side under MPS, each on at most a quarter of the SMs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
spec:
  replicas: 4
  selector:
    matchLabels: {app: ranker}
  template:
    metadata:
      labels:
        app: ranker
        kai.scheduler/queue: default-queue
      annotations:
        nvidia.com/container.server.gpu-memory.request: 3Gi
        nvidia.com/container.server.gpu-compute.mode: sm-sharing
        sublet/sm-limit: "25"
    spec:
      schedulerName: kai-scheduler
      containers:
        - name: server
          image: my-ranker:1
        - name: proxy # has no fraction, and is left alone
          image: my-proxy:1
