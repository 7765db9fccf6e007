# idem in the pod of an application that listens on 3000. It needs Kubernetes 1.30, your two images, and a secret:
#   kubectl create secret generic idem --from-literal IDEM_STORE=postgres://... --from-literal IDEM_ADMIN_TOKEN=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      # 5 s to leave the service, idem's shutdown_timeout of 70 s, and 15 s for the application.
      terminationGracePeriodSeconds: 90
      # As a restartable init container, the application starts before idem and is stopped after it.
      initContainers:
        - name: shop
          image: shop:local
          restartPolicy: Always
          startupProbe:
            tcpSocket: {port: 3000}
            periodSeconds: 1
            failureThreshold: 120
      containers:
        - name: idem
          image: idem:local
          env:
            - {name: IDEM_UPSTREAM, value: "http://127.0.0.1:3000"}
            - {name: IDEM_LISTEN, value: "0.0.0.0:8080"}
            - {name: IDEM_ADMIN_LISTEN, value: "0.0.0.0:8081"}
            # Bodies on disk may take four times this size, and must fit in the volume "spool" below.
            - {name: IDEM_MAX_SPOOL_SIZE, value: "1GiB"}
          envFrom:
            - secretRef: {name: idem}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          startupProbe:
            httpGet: {path: /_idem/readyz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          # Not readyz: with the store down, reads still pass, and writes get a refusal that says to retry.
          readinessProbe:
            httpGet: {path: /_idem/healthz, port: http}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spool, mountPath: /tmp}
      volumes:
        - name: spool
          emptyDir: {sizeLimit: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 80, targetPort: http}
