# Workers with one GPU each. The scheduler needs none, but takes the same image for its versions.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: kmeans
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: dask-kmeans:gpu
          args: [dask, scheduler]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
          resources:
            requests: { cpu: "1", memory: 4Gi }
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: kmeans
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 2
    spec:
      containers:
        - name: worker
          image: dask-kmeans:gpu
          # The operator sets the scheduler's address. Dask reads the limits below by itself.
          args: [dask, cuda, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4",
                 --dashboard-address, "127.0.0.1:0"]
          resources:
            limits: { cpu: "4", memory: 32Gi, nvidia.com/gpu: "1" }
