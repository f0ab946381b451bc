# For nodes on which a device plugin hands out /dev/kvm and /dev/net/tun. These are KubeVirt's names.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: bulkhead}
spec:
  template:
    spec:
      containers:
      - name: serve
        resources: {limits: {devices.kubevirt.io/kvm: 1, devices.kubevirt.io/tun: 1}}
        securityContext:
          privileged: false
          allowPrivilegeEscalation: false
          # The entry point needs these to give up root.
          capabilities: {drop: [ALL], add: [CHOWN, SETGID, SETPCAP, SETUID]}
          # The default profiles forbid the namespaces and mounts that jails are made of.
          seccompProfile: {type: Unconfined}
          appArmorProfile: {type: Unconfined}
