# Pods under a real kubelet, API server and containerd. The tests look at two pods in turn.
load lib/helpers
load lib/clients
load lib/shim
load lib/kubernetes

create_shop() {
	kubectl create configmap settings --from-literal=colour=red
	kubectl create secret generic password --from-literal=word=first
	pod shop <<END
terminationGracePeriodSeconds: 60
volumes:
- {name: disk, emptyDir: {}}
- {name: ram, emptyDir: {medium: Memory, sizeLimit: 3Mi}}
- {name: node, hostPath: {path: $SCRATCH/node}}
- {name: settings, configMap: {name: settings}}
- {name: password, secret: {secretName: password}}
securityContext: {fsGroup: 2000}
initContainers:
- name: prepare
  image: $IMAGE
  command: [sh, -c, "mkdir /disk/www; echo welcome >/disk/www/index.html; echo rendered >/ram/conf"]
  volumeMounts: [{name: disk, mountPath: /disk}, {name: ram, mountPath: /ram}]
- name: sidecar
  restartPolicy: Always
  image: $IMAGE
  command: [sh, -c, "trap exit TERM; httpd -p 8080 -h /www; httpd -p 127.0.0.1:8081 -h /www; sleep 9999 & wait"]
  volumeMounts: [{name: disk, mountPath: /www, subPath: www}, {name: ram, mountPath: /ram, readOnly: true}]
  startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, timeoutSeconds: 60, failureThreshold: 200}
  readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2, timeoutSeconds: 60}
  resources: {limits: {memory: 32Mi}}
containers:
- name: main
  image: $IMAGE
  command: [sh, -c, 'trap "echo graceful >/node/end; exit" TERM; echo started; while read -r line; do echo "got \$line"; done']
  stdin: true
  securityContext:
    runAsUser: 1000
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  readinessProbe: {exec: {command: [cat, /etc/conf]}, periodSeconds: 5, timeoutSeconds: 60}
  resources: {limits: {memory: 64Mi}}
  volumeMounts:
  - {name: disk, mountPath: /disk}
  - {name: ram, mountPath: /ram}
  - {name: ram, mountPath: /etc/conf, subPath: conf}
  - {name: ram, mountPath: /new, subPath: not/yet there}
  - {name: node, mountPath: /node, mountPropagation: HostToContainer}
  - {name: settings, mountPath: /settings}
  - {name: password, mountPath: /password}
END
}

create_troubled() {
	pod troubled <<END
restartPolicy: OnFailure
terminationGracePeriodSeconds: 0
shareProcessNamespace: true
volumes: [{name: ram, emptyDir: {medium: Memory}}, {name: node, hostPath: {path: $SCRATCH/node}}]
containers:
- name: crasher
  image: $IMAGE
  command: [sh, -c, '[ -e /ram/crashed ] && exec sleep 7777; touch /ram/crashed; printf "out of luck" >/dev/termination-log; exit 3']
  volumeMounts: [{name: ram, mountPath: /ram}]
  resources: {limits: {memory: 32Mi}}
- name: glutton
  image: $IMAGE
  command: [sh, -c, 'until rm /node/feast; do sleep 0.5; done 2>/dev/null; exec dd if=/dev/zero of=/dev/null bs=64M count=1']
  volumeMounts: [{name: node, mountPath: /node}]
  resources: {limits: {memory: 32Mi}}
END
}

setup_file() {
	have_kubernetes || return 0
	mkdir -m 777 "$SCRATCH/node"
	start_kubernetes "$(image_archive busybox)"
	create_shop
	await_ready shop
	create_troubled
}

setup() {
	have_kubernetes || skip "fetching Kubernetes takes micromamba"
	common_setup
}

teardown() {
	:
}

# in_shop CONTAINER SCRIPT
in_shop() {
	kubectl exec shop --container "$1" -- sh -c "$2"
}

shows() {
	[[ $("${@:2}") == *"$1"* ]]
}

@test "a pod's containers share a guest, a network and /dev/shm, and keep their own pids and limits" {
	local look='cat /proc/sys/kernel/random/boot_id /sys/fs/cgroup/memory.max; hostname; pidof httpd | grep -c .'
	run -0 in_shop sidecar "echo shared >/dev/shm/note; $look"
	[[ ${lines[0]} != "$(host_boot_id)" ]]
	assert_lines "$output" "${lines[0]}" $((32 << 20)) shop 1
	assert_lines "$(in_shop main "$look; cat /dev/shm/note; wget -qO- 127.0.0.1:8081")" \
		"${lines[0]}" $((64 << 20)) shop 0 shared welcome
}

@test "a security context applies" {
	run -0 in_shop main 'id -u; id -G; awk "/^(CapBnd|NoNewPrivs|Seccomp):/ { print \$2 }" /proc/1/status; ! touch /file 2>&1'
	assert_lines "$output" 1000 "0 2000" 0000000000000000 1 2 "touch: /file: Read-only file system"
}

@test "an emptyDir in memory has its size and group, and its subPaths show the same files" {
	run -0 in_shop main 'df -Pk /ram | awk "NR > 1 { print \$2 }"; cat /etc/conf; echo made >/new/file; stat -c %g /new/file'
	assert_lines "$output" 3072 rendered 2000
	run -0 in_shop sidecar 'cat "/ram/not/yet there/file"; ! touch /ram/file 2>&1'
	assert_lines "$output" made "touch: /ram/file: Read-only file system"
}

@test "a mount that the node makes later shows in a hostPath" {
	mkdir "$SCRATCH/node/later"
	mount -t tmpfs later "$SCRATCH/node/later"
	echo mounted >"$SCRATCH/node/later/file"
	await shows mounted in_shop main 'cat /node/later/file'
	umount --lazy "$SCRATCH/node/later"
}

@test "a ConfigMap and a Secret are updated in place" {
	assert_equal "$(in_shop main 'cat /settings/colour /password/word')" redfirst
	kubectl patch configmap settings --patch '{"data": {"colour": "blue"}}'
	kubectl patch secret password --patch '{"stringData": {"word": "second"}}'
	in_shop main 'until [ "$seen" = bluesecond ]; do seen=$(cat /settings/colour /password/word) || exit; sleep 0.2; done'
}

@test "logs, attach, exec on a terminal, cp and port-forward work" {
	assert_equal "$(kubectl logs shop --container main)" started
	run drive --terminal 'send:hello\n' 'expect:got hello' 'send:\x03' -- kubectl attach --stdin shop --container main
	assert_contains "$output" "got hello"
	run -4 drive --terminal 'expect:24 80' -- kubectl exec -it shop --container main -- \
		sh -c 'until [ "$(stty size)" = "24 80" ]; do sleep 0.1; done 2>/dev/null; stty size; exit 4'

	head -c 1M /dev/urandom >sent
	kubectl cp --container main sent shop:/disk/copy
	kubectl cp --container main shop:/disk/copy returned
	cmp sent returned
	forward shop 8081
	assert_equal "$(curl --silent --noproxy '*' 127.0.0.1:8081)" welcome
}

@test "a container is resized in place, and the kubelet's statistics come from the guest" {
	kubectl patch pod shop --subresource resize --patch \
		'{"spec": {"containers": [{"name": "main", "resources": {"requests": {"memory": "300Mi"}, "limits": {"memory": "300Mi"}}}]}}'
	await_field shop '.status.containerStatuses[0].resources.limits.memory' 300Mi
	assert_equal "$(in_shop main 'cat /sys/fs/cgroup/memory.max; head -c 24m /dev/zero >/dev/shm/held')" $((300 << 20))
	counted() {
		curl --silent --insecure --noproxy '*' https://127.0.0.1:10250/stats/summary | jq -e '.pods[].containers[]? |
			select(.name == "main") | .cpu.usageCoreNanoSeconds > 0 and (.memory.workingSetBytes / 1048576 | . > 24 and . < 40)'
	}
	await counted
}

@test "an ephemeral container sees the processes of its target" {
	kubectl debug shop --profile baseline --image "$IMAGE" --target sidecar --container probe -- ps
	await shows "httpd -p 8080" kubectl logs shop --container probe
}

@test "a container that fails is restarted in its pod, with its termination message kept" {
	await_field troubled '.status.containerStatuses[0].lastState.terminated.message' "out of luck"
	assert_equal "$(field troubled '.status.containerStatuses[0].lastState.terminated.exitCode')" 3
	await shows "sleep 7777" kubectl exec troubled --container glutton -- ps
}

@test "a container that outgrows its limit is OOMKilled, and its neighbour lives on" {
	await_ready troubled
	touch "$SCRATCH/node/feast"
	await_field troubled '.status.containerStatuses[1].lastState.terminated.reason' OOMKilled
	assert_equal "$(field troubled '.status.containerStatuses[0].restartCount')" 1
}

@test "an annotation puts a pod under a policy, and it still receives connections" {
	mkdir -p /etc/bulkhead/policies
	jq -n --arg audit "$SCRATCH/audit" '{version: 1, $audit}' >/etc/bulkhead/policies/closed.json
	kubectl create -f - <<END
apiVersion: v1
kind: Pod
metadata: {name: gated, annotations: {io.bulkhead.policy: closed}}
spec:
  runtimeClassName: bulkhead
  nodeName: node1
  terminationGracePeriodSeconds: 1
  containers:
  - name: web
    image: $IMAGE
    command: [sh, -c, "nslookup b.example 127.0.0.53; exec httpd -f -p 8080 -h /etc"]
    readinessProbe: {httpGet: {port: 8080, path: /passwd}, periodSeconds: 1, timeoutSeconds: 60}
END
	await_ready gated
	await_line "$SCRATCH/audit" '"lookup_refused","host":"b.example"'
	kubectl delete pod gated --timeout 240s
}

@test "deleting a pod lets it end gracefully, and leaves nothing" {
	kubectl delete pod shop troubled --timeout 240s
	assert_equal "$(<"$SCRATCH/node/end")" graceful
	assert_no_shim_left
}
