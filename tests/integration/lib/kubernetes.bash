# A private cluster of one node, set up as docs/kubernetes.md says. Load it after clients. It has
# no scheduler, controllers or DNS, so tests use bare pods that name their node.
# shellcheck shell=bash

NODE_IP=10.89.0.1

have_kubernetes() {
	[[ -d $BULKHEAD_BUILD_CACHE/kubernetes-1.34 ]]
}

# from_manual LANGUAGE N: prints the Nth block of that language on the page.
from_manual() {
	awk -v fence='```'"$1" -v wanted="$2" '
		$0 == "```" { inside = 0 }
		inside
		$0 == fence { inside = ++seen == wanted }' "$TOP/docs/kubernetes.md"
}

# Prints the overhead that the page gives for the engine under test.
manual_overhead() {
	sed -n "s/^| \`$BULKHEAD_ENGINE\` | \([0-9]*Mi\) |.*/\1/p" "$TOP/docs/kubernetes.md"
}

# The kubelet insists on these global settings, so it is shown plain files instead.
prepare_node() {
	local setting dir
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		echo "${setting#*=}" >"$SCRATCH/sysctl"
		mount --bind "$SCRATCH/sysctl" "/proc/sys/${setting%=*}"
		rm "$SCRATCH/sysctl"
	done
	if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
		mkdir -p "/sys/fs/cgroup$CGROUP"
	else
		for dir in /sys/fs/cgroup/*/; do
			mkdir -p "$dir$CGROUP"
		done
		cp /sys/fs/cgroup/cpuset/cpuset.{cpus,mems} "/sys/fs/cgroup/cpuset$CGROUP"
	fi
	ip link add node0 up type bridge
	ip address add "$NODE_IP/32" dev node0
	mkdir -p /etc/cni/net.d
	jq -n '{cniVersion: "1.0.0", name: "pods", plugins: [{type: "bridge", bridge: "cni0", isDefaultGateway: true,
		ipam: {type: "host-local", subnet: "10.88.0.0/24"}}]}' >/etc/cni/net.d/pods.conflist
}

start_api_server() {
	local token
	token=$(openssl rand -hex 16)
	echo "$token,admin,1,system:masters" >tokens.csv
	openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tests \
		-addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt 2>/dev/null
	jq -n --arg token "$token" '{apiVersion: "v1", kind: "Config", "current-context": "x",
		clusters: [{name: "x", cluster: {server: "https://127.0.0.1:6443", "certificate-authority": "tls.crt"}}],
		users: [{name: "x", user: {$token}}], contexts: [{name: "x", context: {cluster: "x", user: "x"}}]}' >"$KUBECONFIG"
	daemon etcd etcd --data-dir etcd --unsafe-no-fsync --listen-peer-urls http://127.0.0.1:2380 \
		--{listen,advertise}-client-urls=http://127.0.0.1:2379
	daemon apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --{bind,advertise}-address=127.0.0.1 \
		--endpoint-reconciler-type none --tls-cert-file tls.crt --token-auth-file tokens.csv \
		--{tls-private,service-account,service-account-signing}-key-file=tls.key \
		--service-account-issuer https://127.0.0.1:6443 --service-cluster-ip-range 10.96.0.0/24 \
		--allow-privileged --kubelet-preferred-address-types Hostname \
		--disable-admission-plugins ServiceAccount,TaintNodesByCondition
}

# It takes any caller, and only the private network namespace can reach it.
start_kubelet() {
	cat >kubelet.yaml <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		address: 127.0.0.1
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		cgroupRoot: $CGROUP
		evictionHard: {memory.available: 100Mi}
		failCgroupV1: false
		failSwapOn: false
		imageGCHighThresholdPercent: 100
		oomScoreAdj: 0
		podLogsDir: $PWD/logs
		resolvConf: ""
		syncFrequency: 2s
		featureGates: {KubeletCrashLoopBackOffMax: true}
		crashLoopBackOff: {maxContainerRestartPeriod: 1s}
		${KUBELET_SETTINGS-}
	END
	daemon kubelet kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --root-dir "$PWD/kubelet" \
		--cert-dir pki --node-ip "$NODE_IP"
}

# start_kubernetes ARCHIVE...: with these images, the pause image, and the RuntimeClass `bulkhead`.
start_kubernetes() {
	local archive cri='plugins."io.containerd.grpc.v1.cri"'
	PATH=$(fixture kubernetes_folder):$PATH
	export KUBECONFIG=$SCRATCH/kubernetes/config KUBECACHEDIR=$SCRATCH/kubernetes/cache
	mkdir "$SCRATCH/kubernetes"
	cd "$SCRATCH/kubernetes" || return
	start_api_server
	mount_clients
	prepare_node
	start_containerd "
		[$cri]
		sandbox_image = 'localhost/pause:1'
		restrict_oom_score_adj = true
		cni = {bin_dir = '/usr/lib/cni'}
		"
	bulkhead setup containerd --write
	assert_contains "$(</etc/containerd/config.toml)" "$(from_manual toml 1 | sed "s|/usr/local|$BULKHEAD_PREFIX|")"
	stop_daemon containerd
	daemon containerd containerd
	await_daemon containerd ctr version
	for archive in "$(image_archive pause)" "$@"; do
		ctr --namespace k8s.io images import "$archive"
	done
	await_daemon apiserver kubectl get --raw /readyz
	start_kubelet
	from_manual yaml 1 | sed "s/memory: .*/memory: $(manual_overhead)/" | kubectl apply -f -
	await_daemon kubelet kubectl wait --for condition=Ready node/node1
}

# pod NAME: creates it from the fields of its spec, as YAML on stdin.
pod() {
	kubectl create -f - <<-END
		apiVersion: v1
		kind: Pod
		metadata: {name: $1}
		spec:
		  runtimeClassName: bulkhead
		  nodeName: node1
		$(sed 's/^/  /')
	END
}

# field POD JSONPATH
field() {
	kubectl get pod "$1" --output "jsonpath={$2}"
}

# await_field POD JSONPATH VALUE
await_field() {
	kubectl wait "pod/$1" --for "jsonpath={$2}=$3" --timeout 240s >/dev/null || fail "$(kubectl describe pod "$1")"
}

await_ready() {
	await_field "$1" '.status.conditions[?(@.type=="Ready")].status' True
}

# forward POD PORT: 127.0.0.1:PORT leads to the pod's.
forward() {
	daemon "forward-$2" kubectl port-forward --address 127.0.0.1 "$1" "$2"
	await_line "$SCRATCH/forward-$2.log" Forwarding
}
