apiVersion: v1
kind: Pod
metadata:
  name: interpreter
spec:
  runtimeClassName: bulkhead
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: interpreter
      image: localhost/interpreter:1
      command: [python3, -m, uvicorn, --app-dir=/app, --host=0.0.0.0, --port=8000, "server:app"]
      workingDir: /tmp
      env:
        - {name: HOME, value: /tmp}
      ports:
        - containerPort: 8000
      readinessProbe:
        tcpSocket: {port: 8000}
        periodSeconds: 2
      resources:
        limits: {cpu: "1", memory: 512Mi, ephemeral-storage: 1Gi}
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: tmp, emptyDir: {}}
