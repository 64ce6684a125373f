# Two gateways: one serves, and the other stands by. Clients list both:
#
#   gateway-0.gateway:2181,gateway-1.gateway:2181
#
# Build an image that has the `rollkeep` command, and name the store in a secret:
#
#   kubectl create secret generic gateway-store --from-env-file=gateway.env
#
# where gateway.env sets REGISTRY_URL, REGISTRY_PASSWORD and REGISTRY_NAMESPACE.
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  clusterIP: None
  # Clients find the serving gateway by themselves, so a takeover does not wait for a probe.
  publishNotReadyAddresses: true
  selector:
    app: gateway
  ports:
    - name: zookeeper
      port: 2181
    - name: metrics
      port: 9464
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gateway
spec:
  serviceName: gateway
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: gateway
  template:
    metadata:
      labels:
        app: gateway
    spec:
      automountServiceAccountToken: false
      # A service named `registry` would otherwise add REGISTRY_* variables.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: gateway
      containers:
        - name: gateway
          image: example.com/rollkeep:latest # your own image
          # This admits anyone who can reach the port. See "Security" in docs/gateway.md.
          command: [rollkeep, serve, --listen, "0.0.0.0:2181", --metrics-listen, "0.0.0.0:9464"]
          envFrom:
            - secretRef:
                name: gateway-store
          ports:
            - name: zookeeper
              containerPort: 2181
            - name: metrics
              containerPort: 9464
          # A standby never passes /ready, so a rolling update that waited for it would not end.
          readinessProbe:
            httpGet:
              path: /health
              port: metrics
            periodSeconds: 2
          resources:
            # The serving gateway holds the whole tree in memory.
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: gateway
