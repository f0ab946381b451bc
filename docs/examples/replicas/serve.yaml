# A line for each pod of the StatefulSet. Replicas follow a change to it with no restart.
apiVersion: v1
kind: ConfigMap
metadata: {name: bulkhead-peers}
data:
  peers: |
    0 bulkhead-0.bulkhead-peers:3001
    1 bulkhead-1.bulkhead-peers:3001
---
# Clients come here.
apiVersion: v1
kind: Service
metadata: {name: bulkhead}
spec:
  selector: {app: bulkhead}
  ports: [{name: http, port: 3000}]
---
# This gives each pod its name. A replica that is slow to answer a probe still has its sandboxes.
apiVersion: v1
kind: Service
metadata: {name: bulkhead-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: bulkhead}
  ports: [{name: peers, port: 3001}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: bulkhead}
spec:
  replicas: 2
  serviceName: bulkhead-peers
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: bulkhead}}
  template:
    metadata: {labels: {app: bulkhead}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 600 # to save the memory of every sandbox
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: bulkhead}}
      containers:
      - name: serve
        image: bulkhead-serve
        args:
        - --listen=0.0.0.0:3000
        - --domain=sandboxes.example.com
        - --keys=/secrets/keys
        - --replica=$(REPLICA)
        - --peers=/peers/peers
        - --peer-secret=/secrets/peer-secret
        - --audit=/data/audit.jsonl
        env:
        - name: REPLICA
          valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
        ports:
        - {name: http, containerPort: 3000}
        - {name: peers, containerPort: 3001}
        # Kubernetes has no other way of its own to open /dev/kvm. The entry point gives up root at once.
        securityContext: {privileged: true, readOnlyRootFilesystem: true}
        # Set no memory limit. A replica is full when its node is, and a limit would kill all its guests.
        resources: {requests: {cpu: "2", memory: 8Gi}}
        # The first start warms the templates, and a restart ends every guest, so these are patient.
        startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2, failureThreshold: 900}
        readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5, timeoutSeconds: 5}
        livenessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 30, timeoutSeconds: 20, failureThreshold: 6}
        volumeMounts:
        - {name: data, mountPath: /data}
        - {name: peers, mountPath: /peers}
        - {name: secrets, mountPath: /secrets}
        - {name: tmp, mountPath: /tmp}
        - {name: tmp, mountPath: /var/tmp}
      volumes:
      - {name: peers, configMap: {name: bulkhead-peers}}
      - {name: secrets, secret: {secretName: bulkhead}}
      - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 200Gi}}
