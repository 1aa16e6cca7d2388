# weir beside an app, in the same pod. Put in your two images, and create the secret `weir` with the
# keys `store` (a postgres:// URL) and `admin-token`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: { app: app }
  template:
    metadata:
      labels: { app: app }
    spec:
      terminationGracePeriodSeconds: 60
      # As a restartable init container, weir starts before the app and stops after it.
      initContainers:
        - name: weir
          image: weir:0.1.0
          restartPolicy: Always
          # It listens on all addresses for the probes. It holds no key, so it lends none.
          args: [serve, --upstream, "https://api.openai.com/v1", --budget, 64k]
          env:
            - name: WEIR_STORE
              valueFrom:
                secretKeyRef: { name: weir, key: store }
            - name: WEIR_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: weir, key: admin-token }
          startupProbe:
            httpGet: { path: /_weir/readyz, port: 8484 }
            periodSeconds: 1
            failureThreshold: 10
          livenessProbe:
            httpGet: { path: /_weir/healthz, port: 8484 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
      containers:
        - name: app
          image: my-app:latest
          env:
            - name: OPENAI_BASE_URL
              value: http://127.0.0.1:8484/v1
