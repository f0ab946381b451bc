# What callers do with a runtime and its pid, those newer than Debian's Docker and Podman included.
load lib/helpers

setup() {
	common_setup
	bundle
	runtime=(bulkhead --root "$STATE")
}

@test "the pid is orphaned to a subreaper, and its wait status is the container's" {
	shell 'exit 9'
	run -9 drive --pid-file pid "run:${runtime[*]} start c1" -- \
		"${runtime[@]}" -log-format=json --log log.json --rootless=false create --bundle "$BUNDLE" \
		--pid-file "$PWD/pid" --no-new-keyring --no-pivot c1
	assert_equal "$(jq -r 'select(.level == "error")' log.json)" ''
}

@test "a pidfd from --pidfd-socket signals the container" {
	shell 'trap "exit 11" USR2; touch /ready; sleep 1000 & wait'
	run -11 drive --pid-file pid --pidfd-socket pidfd "run:until [ -e $ROOTFS/ready ]; do sleep 0.1; done" signal:USR2 -- \
		"${runtime[@]}" run -d -no-subreaper --bundle "$BUNDLE" --pid-file "$PWD/pid" --pidfd-socket "$PWD/pidfd" c1
}

@test "signals to an exec's pid reach it, and SIGKILL there ends that process alone" {
	exec_is_gone() {
		rt exec c1 test ! -e "/proc/$(<"$ROOTFS/exec-pid")"
	}
	launch c1
	rt exec --detach --pid-file pid c1 sh -c \
		'echo $$ >/exec-pid; trap "echo usr1" USR1; echo ready; while :; do sleep 1000 & wait; done' </dev/null &>out
	await_line out ready
	kill -USR1 "$(<pid)"
	await_line out usr1
	kill -KILL "$(<pid)"
	await exec_is_gone
	has_status c1 running

	kill -KILL "$(<c1.pid)"
	await has_status c1 stopped
}

@test "the pid is in cgroupsPath and in the container's tree, with no namespace or capability of the host's" {
	local pid kind
	echo inside >"$ROOTFS/marker"
	rt create --bundle "$BUNDLE" --pid-file pid c1 </dev/null &>out
	pid=$(<pid)
	grep -E "^([0-9]+:memory|0:):$BUNDLE_CGROUP(/|\$)" "/proc/$pid/cgroup"
	assert_equal "$(nsenter --target "$pid" --mount cat /marker)" inside
	refute nsenter --target "$pid" --mount test -e "/../$BUNDLE"
	for kind in mnt net ipc uts pid; do
		refute test "/proc/$pid/ns/$kind" -ef "/proc/self/ns/$kind"
	done
	assert_equal "$(awk '/^Cap(Eff|Prm)/ { print $2 }' "/proc/$pid/status" | uniq)" 0000000000000000
}

# bats test_tags=kvm
@test "a network made between create and start, as by Docker 28, reaches a container with a time namespace" {
	spec '.linux.namespaces += [{type: "time"}]'
	shell 'ip -4 -o address show eth0; echo hello | nc 10.77.0.1 7000'
	rt create --bundle "$BUNDLE" --pid-file pid c1 </dev/null &>out
	ip link add outside type veth peer name eth0 netns "$(<pid)"
	ip address add 10.77.0.1/24 dev outside
	ip link set outside up
	nsenter --target "$(<pid)" --net sh -c 'ip address add 10.77.0.2/24 dev eth0 && ip link set eth0 up'
	socat -u TCP-LISTEN:7000,bind=10.77.0.1 CREATE:received 3>&- &
	await eval '[[ -n $(ss -Hltn sport 7000) ]]'
	rt start c1
	await_line received hello
	assert_contains "$(<out)" 10.77.0.2/24
}

@test "features has what Docker and containerd read, and what it lists is accepted" {
	bulkhead features >features.json
	jq -e '.ociVersionMin == "1.0.0" and (.linux | type) == "object" and (.hooks | length) == 6' features.json
	# Docker 25 sends rro for every read-only bind once it is listed.
	jq -e '.mountOptions | index("rro")' features.json
	mkdir -p volume/inner
	mount -t tmpfs inner volume/inner
	bind_mount volume /volume rro
	spec --slurpfile features features.json \
		'.linux.namespaces = [$features[0].linux.namespaces[] | select(. != "user") | {type: .}]
		| .process.capabilities[] = $features[0].linux.capabilities'
	args touch /volume/inner/file
	run -1 rt run --bundle "$BUNDLE" c1
	umount volume/inner
	assert_contains "$output" 'Read-only file system'
}

@test "kill --all ends every process of a container" {
	shell '(trap "echo child; exit" TERM; echo ready; sleep 1000 & wait) & while :; do sleep 1000; done'
	launch c1
	await_line c1.out ready
	rt kill --all c1 TERM
	await_line c1.out child
	rt kill --all c1 9
	await has_status c1 stopped
}

@test "descriptors cannot enter a guest, and --preserve-fds says so" {
	run -1 rt run --bundle "$BUNDLE" --preserve-fds 1 c1
	assert_contains "$output" preserve-fds
}
