apiVersion: apps/v1
kind: Deployment
metadata:
  name: workers
spec:
  replicas: 2
  selector:
    matchLabels: {app: workers}
  template:
    metadata:
      labels: {app: workers}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9394"
    spec:
      # Longer than --shutdown-timeout, so that the master can requeue what is unfinished.
      terminationGracePeriodSeconds: 30
      containers:
        - name: forkfetch
          image: my-workers # Built from the Dockerfile beside this file.
          command: ["forkfetch", "--shutdown-timeout", "25", "--http", "0.0.0.0:9394", "--log-format", "json", "jobs"]
          env:
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: redis, key: url}
            # A restarted container keeps its pod's name, and by it takes back its jobs at once.
            - name: FORKFETCH_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          resources:
            limits: {cpu: "2", memory: 1Gi} # The CPU limit also sets the number of workers.
          ports:
            - {name: http, containerPort: 9394}
          # The port opens once the app is imported.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
