apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [serve.yaml]
images:
- {name: bulkhead-serve, newName: registry.example.com/bulkhead-serve, newTag: "1"}

# A name that changed with the contents would restart every pod.
generatorOptions: {disableNameSuffixHash: true}
secretGenerator:
- {name: bulkhead, files: [keys, peer-secret]}

# With a device plugin for /dev/kvm and /dev/net/tun, the pods need not be privileged:
# patches: [{path: unprivileged.yaml}]
