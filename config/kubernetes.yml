# Three nodes, for Kubernetes 1.28 or later: kubectl apply -f config/kubernetes.yml
#
# Clients in any namespace of the cluster start from klamm.NAMESPACE:9092. There is no login: see
# docs/security.md. Build the Dockerfile, push it, and put its name in `image`.
apiVersion: v1
kind: Service
metadata:
  name: klamm
spec:
  selector: {app.kubernetes.io/name: klamm}
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 9644}
---
apiVersion: v1
kind: Service
metadata:
  name: klamm-nodes
spec:
  clusterIP: None
  # No node is ready before it has found the others.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: klamm}
  ports:
    - {name: kafka, port: 9092}
    - {name: controller, port: 9093}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: klamm
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: klamm}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: klamm
spec:
  serviceName: klamm-nodes
  # The first three are the voters. To add brokers, raise it; drain one before you lower it.
  replicas: 3
  # One node by itself has no quorum, and would never be ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: klamm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: klamm}
    spec:
      # A node hands its partitions over before it stops.
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: klamm}
      containers:
        - name: klamm
          image: klamm
          env:
            - name: KAFKA_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: NODES
              value: klamm-nodes.$(NAMESPACE).svc
            - name: KAFKA_CONTROLLER_QUORUM_VOTERS
              value: 0@klamm-0.$(NODES):9093,1@klamm-1.$(NODES):9093,2@klamm-2.$(NODES):9093
            - name: KAFKA_LISTENERS
              value: PLAINTEXT://0.0.0.0:9092,CONTROLLER://0.0.0.0:9093
            - name: KAFKA_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD).$(NODES):9092,CONTROLLER://$(POD).$(NODES):9093
            - {name: KAFKA_CONTROLLER_LISTENER_NAMES, value: CONTROLLER}
            - {name: KAFKA_DEFAULT_REPLICATION_FACTOR, value: "3"}
            - {name: KAFKA_MIN_INSYNC_REPLICAS, value: "2"}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: controller, containerPort: 9093}
            - {name: http, containerPort: 9644}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
