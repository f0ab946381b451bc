# The manifests of docs/examples/replicas, under a real kubelet, scheduler, controllers and kube-proxy.

load ../lib/helpers
load ../lib/clients
load ../lib/kubernetes
load ../lib/serve
load ../lib/user

EXAMPLE=$TOP/docs/examples/replicas

# Tests have no registry and no network. So this has the example's scripts, and the node lends it /usr.
make_serve_image() {
	mkdir -p rootfs/{data,etc/bulkhead,opt,usr,var/tmp}
	ln -s usr/{bin,lib,lib64,sbin} rootfs/
	cp -a /etc/alternatives /etc/containers /etc/ld.so.cache rootfs/etc/
	cp /etc/bulkhead/config.json rootfs/etc/bulkhead/
	cp -rL "$BULKHEAD_PREFIX" rootfs/opt/bulkhead
	cp "$EXAMPLE"/{as-bulkhead,serve-and-pause} rootfs/opt/bulkhead/bin/
	cp "$(image_archive busybox)" rootfs/opt/busybox.tar
	printf '%s\n' root:x:0:0::/:/bin/sh bulkhead:x:10001:10001::/data:/bin/sh >rootfs/etc/passwd
	printf '%s\n' root:x:0: bulkhead:x:10001: >rootfs/etc/group
	tar -C rootfs --mode a+rX -cf rootfs.tar .
	jq -n --arg layer "sha256:$(sha256sum rootfs.tar | cut -d' ' -f1)" --arg engine "BULKHEAD_ENGINE=$BULKHEAD_ENGINE" \
		--argjson entry "$(sed -n 's/^ENTRYPOINT //p' "$EXAMPLE/Containerfile")" '{architecture: "amd64", os: "linux",
		config: {Entrypoint: $entry, Env: ["PATH=/opt/bulkhead/bin:/usr/bin", $engine]},
		rootfs: {type: "layers", diff_ids: [$layer]}}' >config.json
	echo '[{"Config": "config.json", "RepoTags": ["registry.example.com/bulkhead-serve:1"], "Layers": ["rootfs.tar"]}]' >manifest.json
	tar -cf image.tar manifest.json config.json rootfs.tar
	rm -r rootfs rootfs.tar
}

# Keeps the names of the headless Service's pods in a file, as a cluster's DNS would answer them.
# shellcheck disable=SC2016
start_dns() {
	local names='.items[].endpoints[]? | "\(.addresses[0]) \(.hostname).bulkhead-peers.default.svc.cluster.local"'
	mkdir hosts
	daemon dns env LD_LIBRARY_PATH="$(fixture library_path "$1")" "$1/usr/sbin/dnsmasq" --no-daemon --conf-file= \
		--no-resolv --no-hosts --local /#/ --bind-interfaces --listen-address "$NODE_IP" --hostsdir "$PWD/hosts"
	daemon names sh -c 'while sleep 1; do
		kubectl get endpointslices -l kubernetes.io/service-name=bulkhead-peers -o json | jq -r "$0" >pods
		cmp -s pods hosts/pods || { cp pods hosts && kill -HUP "$(cat "$SCRATCH/dns.pid")"; }
	done' "$names"
}

# kube-proxy is told to leave the host's global settings alone.
start_controllers() {
	local folder number options=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
	folder=$(fixture controllers_folder)
	ip route add 10.96.0.0/24 dev node0
	daemon scheduler "$folder/kube-scheduler" "${options[@]}"
	daemon controllers "$folder/kube-controller-manager" "${options[@]}" \
		--controllers statefulset,endpointslice,persistentvolume-binder
	daemon proxy "$folder/kube-proxy" --kubeconfig "$KUBECONFIG" --oom-score-adj 0 --conntrack-max-per-core 0 \
		--conntrack-tcp-timeout-{established,close-wait}=0
	start_dns "$folder"
	for number in 0 1; do
		mkdir "volume-$number"
		jq -n --arg name "volume-$number" --arg path "$PWD/volume-$number" '{apiVersion: "v1", kind: "PersistentVolume",
			metadata: {$name}, spec: {capacity: {storage: "200Gi"}, accessModes: [ "ReadWriteOnce"], hostPath: {$path}}}' | kubectl create -f -
	done
}

# The example as the manual says to fill it in, with what a small node that has no registry needs.
write_manifests() {
	cp -r "$EXAMPLE" example
	echo "$E2B_API_KEY" >example/keys
	openssl rand -hex 32 >example/peer-secret
	cat >kustomization.yaml <<-END
		resources: [example]
		patches:
		- target: {kind: StatefulSet}
		  patch: |
		$(printf '    - {op: add, path: /spec/template/spec/%s}\n' \
			'containers/0/args/-, value: --'{no-templates,ready=0,cpus=1,memory=256m,max-running=1} \
			'containers/0/resources, value: {}' \
			'containers/0/volumeMounts/-, value: {name: '{'usr, mountPath: /usr, readOnly: true','tun, mountPath: /dev/net/tun'}'}' \
			'volumes/-, value: {name: '{'usr, hostPath: {path: /usr}','tun, hostPath: {path: /dev/net/tun}'}'}')
	END
}

roll_out() {
	kubectl apply --kustomize .
	kubectl rollout status statefulset/bulkhead --timeout 300s
}

teardown() {
	kubectl describe pods | tail -n 40
	kubectl logs --selector app=bulkhead --prefix
	tail -n 5 answer "$SCRATCH"/{dns,proxy,scheduler,controllers}.log
}

answers() {
	[[ $(api GET /v2/sandboxes --max-time 20) == '200 '* ]]
}

# The fields of the server's process.
assert_no_privilege() {
	assert_equal "$(kubectl exec "$1" -- awk '/^(Uid|CapPrm|CapBnd|NoNewPrivs):/ { print $2 }' /proc/1/status | xargs)" \
		'10001 0000000000000000 0000000000000000 1'
}

@test "the manifests run two replicas behind a Service, whose sandboxes outlast a rollout" {
	local pod
	export E2B_API_KEY=e2b_aa E2B_DOMAIN=localhost E2B_{API,SANDBOX,VOLUME_API}_URL=http://127.0.0.1:3000
	make_serve_image
	lend_device /dev/net/tun
	[[ $BULKHEAD_ENGINE != kvm ]] || lend_device /dev/kvm
	KUBELET_SETTINGS="clusterDNS: [$NODE_IP]"$'\nclusterDomain: cluster.local' start_kubernetes "$PWD/image.tar"
	start_controllers
	write_manifests
	roll_out
	for pod in bulkhead-{0,1}; do
		assert_no_privilege "$pod"
		kubectl exec "$pod" -- as-bulkhead bulkhead image pull --quiet --name base docker-archive:/opt/busybox.tar
	done
	daemon service socat TCP-LISTEN:3000,bind=127.0.0.1,fork "TCP:$(kubectl get service bulkhead -o 'jsonpath={.spec.clusterIP}'):3000"
	await answers
	sdk rollout.js before

	# The node has no device plugin. So the pods get no /dev/kvm, and this part needs emulation.
	if [[ $BULKHEAD_ENGINE == qemu-tcg ]]; then
		sed -i 's/^# patches:/patches:/' example/kustomization.yaml
	else
		kubectl rollout restart statefulset/bulkhead
	fi
	roll_out
	await answers
	assert_no_privilege bulkhead-0
	sdk rollout.js after

	kill -KILL "$(pgrep -f 'serve-and-pause.*--replica=1')"
	await_field bulkhead-1 '.status.containerStatuses[0].restartCount' 1
	await_ready bulkhead-1
	await answers
	sdk rollout.js crashed
}
