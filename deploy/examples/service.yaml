# A service that may borrow, and gets no traffic while any of its memory is parked on the host.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
spec:
  replicas: 2
  selector:
    matchLabels:
      app: ranker
  template:
    metadata:
      labels:
        app: ranker
        kai.scheduler/queue: default-queue
      annotations:
        nvidia.com/container.main.gpu-memory.request: 4Gi
        nvidia.com/container.main.gpu-memory.limit: 16Gi
    spec:
      schedulerName: kai-scheduler # leave this out with the stock scheduler
      readinessGates:
        - conditionType: sublet/OnGpu
      containers:
        - name: main
          image: my-ranker:1
---
apiVersion: v1
kind: Service
metadata:
  name: ranker
spec:
  selector:
    app: ranker
  ports:
    - port: 8080
