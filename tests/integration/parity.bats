# Corners of the spec, of the command line and of the kernel, each beside runc.

load lib/helpers
load lib/clients

stack_mounts() {
	bundle
	mkdir volume "$ROOTFS/first"
	echo volume >volume/which
	echo hook >injected
	echo image | tee "$ROOTFS"/{first/which,tmp/by-runtime,tmp/by-container} >/dev/null
	bind_mount volume /first
	bind_mount "$ROOTFS/first" /second
	# A createRuntime hook runs outside, and so has to enter the container's mount namespace.
	spec --arg mount "mount --bind $PWD/injected $ROOTFS/tmp" '.hooks = {
		createContainer: [{path: "/bin/sh", args: ["sh", "-c", "\($mount)/by-container"]}],
		createRuntime: [{path: "/bin/sh", args: ["sh", "-c", "nsenter -m -t $(jq .pid) \($mount)/by-runtime"]}]}'
	shell 'cat /second/which /tmp/by-*'
	rt run --bundle "$BUNDLE" c1
	cat "$ROOTFS"/tmp/by-*
}

@test "a bind sees earlier mounts, and what hooks mount is in the container alone" {
	same_as_runc stack_mounts
	assert_lines "$output" volume hook hook image image
}

use_nodes() {
	bundle python
	mkdir volume
	bind_mount volume /volume
	touch volume/old
	cat >"$ROOTFS/nodes.sh" <<-'END'
		for folder in /tmp /volume; do
			cd $folder
			mknod -m 640 null c 1 3 && mknod disk b 8 1 && chown 5:6 disk && ln null link && mv disk moved
			stat -c '%n %F %t:%T %a %u:%g %h %s' null moved
			echo lost >null && wc -c <link
			python3 -c 'import os; print(sorted(e.name for e in os.scandir() if e.is_file()))'
			head -c 1 moved 2>&1
		done
		cd /proc/sys; cat vm/max_map_count fs/inotify/max_user_*
	END
	spec '.process.args = ["sh", "/nodes.sh"]'
	rt run --bundle "$BUNDLE" c1 >out
	head -n -3 out
	cd /proc/sys && cat vm/max_map_count fs/inotify/max_user_* | paste - <(tail -3 "$OLDPWD/out") | awk '{ print ($2 >= $1) }'
	cd "$OLDPWD" || return
	[[ $RUNTIME == runc ]] || assert_equal "$(find volume "$ROOTFS/tmp" -type b -o -type c)" ''
}

@test "mknod works, but gives the host no device, and the kernel's limits are the host's at least" {
	same_as_runc use_nodes
	assert_contains "$output" 'null character special file 1:3 640 0:0 2 0'
}

ask_birth() {
	bundle python
	touch -d 2001-01-01 "$ROOTFS/old"
	args python3 -c 'import ctypes, struct
status = ctypes.create_string_buffer(256)
ctypes.CDLL(None).syscall(332, -100, b"/old", 0, 0x800, status)
print("%d.%09d" % struct.unpack_from("qI", status, 80))'
	assert_equal "$(rt run --bundle "$BUNDLE" c1)" "$(stat -c %.9W "$ROOTFS/old")" && echo same
}

@test "statx gives the time of birth" {
	same_as_runc ask_birth
}

capture_terminal() {
	bundle
	shell 'echo one; echo two'
	spec '.process.terminal = true'
	mkfifo idle
	script -qec "$RUNTIME --root $PWD/state run -b $BUNDLE c1 >out" /dev/null <>idle >/dev/null 3>&-
	od -c out
}

@test "a foreground terminal writes no carriage returns to a file" {
	same_as_runc capture_terminal
	assert_lacks "$output" '\r'
}

be_refused() {
	bundle
	launch c1
	rt exec --cgroup .. c1 true 2>/dev/null || echo 'a cgroup outside'
	rt delete --force c1
	args true
	cp "$BUNDLE/config.json" plain.json
	for path in /proc/1/ns/net /no/such/file; do
		spec --arg path "$path" '(.linux.namespaces[] | select(.type == "ipc")).path = $path'
		rt run --bundle "$BUNDLE" c1 2>/dev/null || echo "$path"
	done
	cp plain.json "$BUNDLE/config.json"
	for name in proc sys; do
		rm -rf "${ROOTFS:?}/$name"
		ln -s /tmp "$ROOTFS/$name"
		rt run --bundle "$BUNDLE" c1 2>/dev/null || echo "a link at $name"
		rm "$ROOTFS/$name"
	done
	freezer=/sys/fs/cgroup/freezer$BUNDLE_CGROUP/freezer.state state=FROZEN
	[[ -d /sys/fs/cgroup/freezer ]] || freezer=/sys/fs/cgroup$BUNDLE_CGROUP/cgroup.freeze state=1
	mkdir -p "${freezer%/*}"
	echo "$state" >"$freezer"
	rt run --bundle "$BUNDLE" c1 2>&1 | grep -o frozen
	rmdir "${freezer%/*}" 2>/dev/null || true
}

@test "what runc refuses at once is refused" {
	same_as_runc be_refused
	assert_lines "$output" 'a cgroup outside' /proc/1/ns/net /no/such/file 'a link at proc' 'a link at sys' frozen
}

# runc does these from 1.2 on.
@test "a user namespace lends its mappings, KILL ends execs with no pid namespace, and a lost capability is named" {
	bundle
	chmod a+x "$BATS_RUN_TMPDIR"
	chown -hR 200000:200000 "$ROOTFS"
	unshare --user sleep 300 3>&- &
	await eval "echo 0 200000 65536 2>/dev/null >/proc/$!/uid_map"
	echo 0 200000 65536 >/proc/$!/gid_map
	spec --arg path "/proc/$!/ns/user" '.linux.namespaces += [{type: "user", $path}] |
		.process.capabilities.ambient = ["CAP_KILL"]'
	args xargs -a /proc/self/uid_map
	run -0 --separate-stderr rt run --bundle "$BUNDLE" c1
	kill $!
	assert_equal "$output" '0 200000 65536'
	# shellcheck disable=SC2154
	assert_contains "$stderr" CAP_KILL

	bundle busybox second
	spec '.linux.namespaces -= [{type: "pid"}]'
	launch c2
	rt exec --detach --pid-file pid c2 sleep 9999 </dev/null &>/dev/null
	rt kill c2 KILL
	AWAIT_S=8 await is_gone "$(<pid)"
}

notify_manager() {
	bundle python
	cp "$LIB/bin/net-peer" "$ROOTFS/bin/"
	rm -f "$SCRATCH/manager.log"
	daemon manager net-peer echo "$PWD/notify"
	await_line "$SCRATCH/manager.log" listening
	# shellcheck disable=SC2016
	shell 'echo $NOTIFY_SOCKET; net-peer tell $NOTIFY_SOCKET STATUS=early; net-peer tell $NOTIFY_SOCKET READY=1; sleep 999'
	NOTIFY_SOCKET=$PWD/notify rt run --detach --pid-file pid --bundle "$BUNDLE" c1 </dev/null &>out
	await_line "$SCRATCH/manager.log" MAINPID
	cat out
	grep -v 'BARRIER\|^$' "$SCRATCH/manager.log" | sed "s/=$(<pid)\$/=PID/"
	stop_daemon manager
}

@test "NOTIFY_SOCKET hears when the container is ready" {
	same_as_runc notify_manager
	assert_contains "$output" $'READY=1\nMAINPID=PID'
}
