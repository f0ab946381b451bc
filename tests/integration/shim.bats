# The shim under fake callers, which do what containerd 2.0, 2.3 and CRI-O do. See callers/.
load lib/helpers
load lib/shim

setup_file() {
	export ROOTFS=$SCRATCH/busybox
	mkdir "$ROOTFS"
	tar -C "$ROOTFS" -xf "$(fixture image_folder busybox)/rootfs.tar"
}

teardown() {
	assert_no_shim_left
}

fake() {
	POD_CGROUP=${POD_CGROUP:-$CGROUP/$BATS_SUITE_TEST_NUMBER.} python3 -B "$BATS_TEST_DIRNAME/callers/$1.py" "${@:2}" 3>&- 4>&-
}

@test "containerd 2.0 runs a pod over the v3 service, with no start for its members" {
	fake scenarios lifecycle containerd-2.0
}

@test "containerd 2.3 runs a pod, whether or not flags come with its parameters" {
	fake scenarios lifecycle containerd-2.3
	fake scenarios lifecycle containerd-without-flags
}

@test "CRI-O runs a pod with no events and no delete invocation" {
	fake scenarios lifecycle cri-o
}

# bats test_tags=lab
@test "a pod runs in a systemd scope, with figures in cgroup v2's form" {
	POD_CGROUP=system.slice:bulkhead-test: fake scenarios lifecycle cri-o
	await test ! -e /sys/fs/cgroup/system.slice/bulkhead-test-pod.scope
}

@test "a pod's containers share what they ask to, in a guest that grows for them" {
	fake scenarios sharing
}

# bats test_tags=kvm
@test "stores to a shared mapping are on the host when a container, or its whole pod, has been killed" {
	cc -O1 -static -o store "$LIB/store.c"
	fake scenarios mapping
}

@test "a pod's guest fits in the pod's cgroup, and its containers still reach their limits" {
	fake scenarios fitting
	find /sys/fs/cgroup{,/*}"$CGROUP" -depth -name '*.kubepod' -exec rmdir {} + 2>/dev/null || true
}

@test "a root file system may have a hundred layers, and mounts that follow no symlink out" {
	fake scenarios layers
}

@test "a pod with a user namespace gets its root and its volumes with mapped owners" {
	printf '%s\n' 6.3 "$(uname -r)" | sort --check=quiet --version-sort || skip "a tmpfs can be idmapped only since Linux 6.3"
	fake scenarios user_namespace
}

@test "input ends only with CloseIO, and background jobs and loggers lose no output" {
	fake scenarios streams
}

@test "a crash loop and probes leave the shim and the agent flat" {
	fake soak 8 20
}

@test "start refuses a member of a pod that is not running, and misuse prints the usage" {
	echo '{"annotations": {"io.kubernetes.cri.container-type": "container", "io.kubernetes.cri.sandbox-id": "gone"}}' >config.json
	run -1 "$SHIM" -namespace tests -address /run/none -id member start
	assert_contains "$output" "its pod's sandbox, gone, is not running"
	run -2 "$SHIM" -id member dance </dev/null
	assert_contains "$output" Usage:
}

# start_as ID TYPE [COMMAND...]: runs `start` for a container of the pod "pod", through that command.
start_as() {
	jq -n --arg type "$2" '{annotations: {"io.kubernetes.cri.container-type": $type, "io.kubernetes.cri.sandbox-id": "pod"}}' >config.json
	"${@:3}" "$SHIM" -namespace tests -address /run/none -id "$1" start 3>&- 4>&-
}

@test "a rootless shim listens in the user's own folder once root has used the shim" {
	local rootless=(setpriv --reuid 61234 --regid 61234 --clear-groups unshare --map-root-user) roots users
	install -D "$BULKHEAD_PREFIX/bin/$SHIM" "/opt/bin/$SHIM"
	install -d -o 61234 /run/user/61234/{,bundle}
	cd /run/user/61234/bundle
	PATH=/opt/bin:$PATH
	export XDG_RUNTIME_DIR=/run/user/61234
	roots=$(start_as pod sandbox)
	users=$(start_as pod sandbox "${rootless[@]}")
	assert_lines "$(dirname "$roots" "$users")" unix:///run/bulkhead-shim unix:///run/user/61234/bulkhead-shim
	assert_equal "$(start_as member container "${rootless[@]}")" "$users"
	run -1 start_as other sandbox env -u XDG_RUNTIME_DIR "${rootless[@]}"
	assert_contains "$output" 'set XDG_RUNTIME_DIR'

	# Root never takes the user's shim for its own.
	shim_pids | xargs ps -o pid=,uid= -p | awk '$2 == 0 { print $1 }' | xargs kill
	rm "${roots#unix://}"
	run -1 start_as member container
	assert_contains "$output" 'is not running'
	kill "$(pgrep --uid 61234)"
	rm "${users#unix://}"
}

@test "a member finds a pod that started before containerd named a folder for sockets" {
	local address
	address=$(start_as pod sandbox)
	assert_equal "$(printf '\x4a\x06/run/s' | start_as member container)" "$address"
	kill "$(shim_pids)"
	rm "${address#unix://}"
}

@test "with sched_core a pod gets cores of its own, or a kernel that cannot do that is named" {
	# Prints a process's cookie, or the error: PR_SCHED_CORE, PR_SCHED_CORE_GET.
	cookie() {
		python3 -c 'import ctypes as c, errno, sys; n = c.c_uint64()
failed = c.CDLL(None, use_errno=True).prctl(62, 0, int(sys.argv[1]), 0, c.byref(n))
print(errno.errorcode[c.get_errno()] if failed else n.value)' "$1"
	}
	start() {
		SCHED_CORE=1 "$SHIM" -namespace tests -address /run/none -id apart start 3>&- 4>&-
	}
	local ours
	ours=$(cookie 0)
	echo '{}' >config.json
	if [[ $ours == EINVAL ]]; then
		run -1 start
		assert_contains "$output" CONFIG_SCHED_CORE
		return
	fi
	run -0 start
	[[ $ours == ENODEV || $(cookie "$(shim_pids)") != "$ours" ]]
	kill "$(shim_pids)"
	rm "${output#unix://}"
}
