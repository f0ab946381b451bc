# What a container is like from the inside. Each test gives one spec to runc and to bulkhead.
# shellcheck disable=SC2016

load lib/helpers

# run_script: runs the script on stdin as the bundle's process.
run_script() {
	shell "exec 2>&1; $(cat)"
	try rt run --bundle "$BUNDLE" c1 </dev/null | grep -v '^\$ '
}

# add_mount TYPE DESTINATION [OPTION...]
add_mount() {
	spec --arg type "$1" --arg destination "$2" --arg options "${*:3}" \
		'.mounts += [{$type, source: $type, $destination, options: [$options | scan("[^ ]+")]}]'
}

# Prints all that a process is told apart by. It runs in the container.
DESCRIBE='
	id; umask; pwd; echo "HOME=$HOME TWICE=$TWICE"
	grep -E "^(Cap...|NoNewPrivs|Seccomp|SigBlk):" /proc/self/status
	echo "files: $(ulimit -Sn)"; ulimit -Hn; ulimit -Hc
	cat /proc/self/oom_score_adj
	echo $(ls /proc/self/fd)
	echo reopened >/dev/stdout
	mkdir /tmp/denied; sync; echo "sync: $?"; sh -c "uname" || echo "uname: $?"'

# Go raises its soft limit on files as it starts, and on a slow host that can undo what runc has just set.
mend_runcs_race() {
	edit_runcs 's/^files: 8[78]$/files: 77/'
}

credentials() {
	bundle
	echo user:x:1000:1000::/home/user:/bin/sh >>"$ROOTFS/etc/passwd"
	spec '.process += {
		user: {uid: 1000, gid: 1000, additionalGids: [5, 77]}, cwd: "/made/for/it", oomScoreAdj: 300,
		env: ["TWICE=1", "PATH=/bin", "TWICE=2"],
		rlimits: [{type: "RLIMIT_NOFILE", soft: 77, hard: 88}, {type: "RLIMIT_CORE", soft: 0, hard: 1024}]
	} | .process.capabilities += {inheritable: ["CAP_KILL", "CAP_CHOWN"], ambient: ["CAP_KILL"]}
	| .process.noNewPrivileges = '"$1"'
	| .linux.seccomp = {defaultAction: "SCMP_ACT_ALLOW", syscalls: [
		{names: ["mkdir", "mkdirat"], action: "SCMP_ACT_ERRNO", errnoRet: 28},
		{names: ["sync"], action: "SCMP_ACT_KILL_PROCESS"}]}'
	shell "exec 2>&1; $DESCRIBE; echo done; exec sleep 100000"
	mkfifo out
	cat out >c1.out 3>&- &
	rt run --detach --bundle "$BUNDLE" c1 </dev/null >out 2>&1
	await_line c1.out '^done' >&2
	grep -v -e reopened -e /dev/stdout c1.out | mend_runcs_race
	rt exec c1 sh -c "exec 2>&1; $DESCRIBE" </dev/null >exec.out
	mend_runcs_race <exec.out
	rt exec --user 0 --cap CAP_SYS_ADMIN c1 sh -c 'echo $HOME; grep ^Cap[PEB] /proc/self/status' </dev/null
}

@test "create and exec give a process the credentials, limits and filter that runc gives" {
	same_as_runc credentials false
	assert_contains "$output" "HOME=/home/user TWICE=2"
	assert_contains "$output" "No space left on device"
	assert_contains "$output" "sync: 159"
}

file_systems() {
	bundle
	mkdir -p volume/inner "$ROOTFS"/{copied/dir,secret,guarded}
	chmod 750 "$ROOTFS/copied"
	echo kept >"$ROOTFS/copied/dir/file"
	chown 7:8 "$ROOTFS/copied/dir/file"
	chmod 4711 "$ROOTFS/copied/dir/file"
	ln -s dir/file "$ROOTFS/copied/link"
	echo hidden | tee "$ROOTFS/secret/file" >"$ROOTFS/etc/shadow"
	printf '#!/bin/sh\necho ran\n' >volume/script
	chmod +x volume/script
	add_mount mqueue /dev/mqueue nosuid noexec nodev
	add_mount tmpfs /copied tmpcopyup noatime
	add_mount tmpfs /small size=8k nosuid strictatime mode=700 rshared
	add_mount tmpfs /frozen ro
	add_mount tmpfs /guarded
	bind_mount volume /small/nested noexec
	bind_mount volume /readonly ro
	spec '.root.readonly = true | .linux += {
		maskedPaths: ["/secret", "/etc/shadow", "/proc/keys", "/missing"],
		readonlyPaths: ["/guarded", "/proc/sys", "/missing"],
		devices: [
			{path: "/dev/sub/zero", type: "c", major: 1, minor: 5, fileMode: 416, uid: 7, gid: 8},
			{path: "/dev/kmsg", type: "c", major: 1, minor: 11}]}'
	run_script <<-'END'
		awk '$5 ~ "^/(proc|dev|dev/.*|sys|copied|small|frozen|guarded|proc/sys)$" { print $5, $6 }' /proc/self/mountinfo
		awk '/ shared:/ && $5 !~ "^/(small/|sys/)" { print $5, "is shared" }' /proc/self/mountinfo | sort
		cd /dev; stat -c "%N %A %u:%g %t:%T" fd full null ptmx pts/ptmx random std* sub/zero tty urandom zero
		stat -c "%N %A %u:%g" /copied /copied/dir/file /copied/link /small /dev/shm; cat /copied/link
		touch /new /frozen/new /guarded/new /readonly/new /secret/new /copied/new /small/nested/new
		/small/nested/script; /readonly/script
		ls /secret; wc -c /etc/shadow /proc/keys; echo 1 >/proc/sys/kernel/shmmni
		head -c 20000 /dev/zero >/small/big; wc -c </small/big
		head -c 3 /dev/sub/zero | wc -c; head -c 0 /dev/kmsg
		mknod /dev/mem c 1 1 && head -c 0 /dev/mem
	END
	ls volume "$ROOTFS/copied"
}

# bats test_tags=kvm
@test "mounts, devices, and masked and read-only paths are as under runc" {
	same_as_runc file_systems
	assert_contains "$output" "/dev/kmsg: Operation not permitted"
	assert_contains "$output" "/new: Read-only file system"
	assert_contains "$output" "-rws--x--x 7:8"
}

@test "the guest has a /dev/mqueue, which engines bind for --ipc host" {
	bundle
	spec '.mounts += [{source: "/dev", destination: "/guest", options: ["rbind"]}]'
	args stat -fc %t /guest/mqueue
	run -0 rt run --bundle "$BUNDLE" c1
	assert_equal "$output" 19800202
}

@test "an image cannot choose what a masked file is replaced with" {
	bundle
	spec '.mounts |= map(select(.destination | startswith("/dev") | not)) | .linux.maskedPaths = ["/proc/keys"]'
	ln -s /proc/sys/kernel/core_pattern "$ROOTFS/dev/null"
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" "can't mask path /proc/keys: the container's /dev/null is not the null device"
}

unusual_mounts() {
	bundle
	mkdir layer-{1..9}
	touch layer-1/top layer-9/bottom
	add_mount overlay /layers "lowerdir=$(echo "$PWD"/layer-? | tr ' ' :)"
	mkdir -p "$ROOTFS/outer/inner/kept"
	add_mount tmpfs /outer tmpcopyup
	add_mount tmpfs /outer/inner tmpcopyup
	add_mount tmpfs /shrunk size=1m
	add_mount tmpfs /shrunk remount size=8k
	bind_mount layer-1 /sealed
	bind_mount layer-1 /sealed remount ro
	spec '.root.readonly = true | del(.mounts[] | select(.destination == "/dev"))'
	run_script <<-'END'
		head -c 3 /dev/zero | wc -c; touch /dev/new
		ls /layers /outer/inner
		stat -f -c %b /shrunk; ls /sealed; touch /sealed/new
	END
}

@test "mounts that engines seldom ask for are as under runc" {
	same_as_runc unusual_mounts
	assert_contains "$output" bottom
}

@test "the host enforces a read-only bind on the mounts beneath it too" {
	bundle
	mkdir -p volume/inner
	mount -t tmpfs none volume/inner
	bind_mount volume /volume ro
	add_capabilities CAP_SYS_ADMIN
	shell 'mount -o remount,bind,rw /volume && touch /volume/inner/new'
	run rt run --bundle "$BUNDLE" c1
	umount volume/inner
	assert_equal "$output" 'touch: /volume/inner/new: Read-only file system'
}

user_namespace() {
	bundle
	mkdir volume
	touch volume/{mapped,outside}
	chown -hR 100000:200000 "$ROOTFS" volume
	chown 100007:200008 volume/mapped
	chown 0:0 volume/outside
	for ((depth = 1; depth <= 20; depth++)); do
		chmod o+x "$(cut -d/ -f"1-$depth" <<<"$BUNDLE")/" 2>/dev/null || true
	done
	bind_mount volume /volume
	add_mount mqueue /dev/mqueue
	add_capabilities CAP_SYS_ADMIN
	spec '.linux.namespaces += [{type: "user"}] | .linux += {
		uidMappings: [{containerID: 0, hostID: 100000, size: 65536}],
		gidMappings: [{containerID: 0, hostID: 200000, size: 65536}],
		sysctl: {"net.ipv4.ping_group_range": "0 5"}}'
	launch c1
	rt exec c1 sh -c 'exec 2>&1
		id; cat /proc/self/[ug]id_map /proc/sys/net/ipv4/ping_group_range; echo reopened >/dev/stdout
		touch /volume/new; stat -c "%n %u:%g" /volume/* /dev /proc/1
		head -c 3 /dev/zero | wc -c; ls /sys/class/net
		hostname renamed && hostname; mount -t tmpfs none /tmp && echo mounted' </dev/null
	rt exec --user 7 c1 sh -c 'id -u >/dev/stdout' </dev/null
	stat -c '%n %u:%g' volume/new
}

@test "a user namespace maps owners both ways, and owns the other namespaces" {
	same_as_runc user_namespace
	assert_contains "$output" "/volume/mapped 7:8"
	assert_contains "$output" "volume/new 100000:200000"
}

@test "an idmapped bind shows its owners through the container's mappings, or its own" {
	bundle
	mkdir volume
	# A tmpfs can be idmapped only since Linux 6.3.
	mke2fs -q -t ext4 volume.img 4M
	[[ -z ${BULKHEAD_LAB-} ]] || modprobe loop
	mount -o loop volume.img volume
	touch volume/old
	chown 7:8 volume/old
	chown -hR 100000:200000 "$ROOTFS"
	bind_mount volume /same idmap
	add_mount tmpfs /same/nested
	bind_mount volume /own
	spec '.linux.namespaces += [{type: "user"}] | .linux += {
		uidMappings: [{containerID: 0, hostID: 100000, size: 65536}],
		gidMappings: [{containerID: 0, hostID: 200000, size: 65536}]
	} | .mounts[-1] += {
		uidMappings: [{containerID: 0, hostID: 100010, size: 100}],
		gidMappings: [{containerID: 0, hostID: 200020, size: 100}]}'
	shell 'touch /same/new /same/given && chown 3:4 /same/given && stat -c %u:%g /same/old /own/old /same/new'
	run rt run --bundle "$BUNDLE" c1
	on_host=$(stat -c %u:%g volume/{new,given,nested} || true)
	umount volume
	assert_lines "$output" 7:8 17:28 0:0
	assert_lines "$on_host" 0:0 3:4 0:0
}

bad_programs() {
	local program
	bundle
	echo garbage >"$ROOTFS/bin/garbage"
	chmod +x "$ROOTFS/bin/garbage"
	args missing
	try rt create --bundle bundle c1 </dev/null
	args sleep 100000
	launch c1
	# Both edits make later releases answer as runc 1.1.5 does, whose words every Docker knows.
	for program in missing /missing /etc/passwd /etc /etc/passwd/x; do
		try rt exec c1 "$program" </dev/null
	done | edit_runcs 's/is a directory/permission denied/'
	try rt exec --cwd /missing c1 true </dev/null
	try rt exec c1 garbage </dev/null | edit_runcs 's/^status 255/status 1/'
}

@test "a program that cannot run fails in the words of runc" {
	same_as_runc bad_programs
	assert_contains "$output" 'executable file not found in $PATH'
	assert_contains "$output" 'exec format error'
}

@test "the settings that are newer than runc 1.1 apply" {
	bundle
	spec '.domainname = "example.test" | .process += {
		noNewPrivileges: true, scheduler: {policy: "SCHED_BATCH", nice: 7},
		ioPriority: {class: "IOPRIO_CLASS_BE", priority: 6}, execCPUAffinity: {final: "0"}
	} | .process.user.umask = 63 | .linux.namespaces += [{type: "time"}, {type: "cgroup"}] | .linux += {
		personality: {domain: "LINUX32"}, memoryPolicy: {mode: "MPOL_BIND", nodes: "0"},
		timeOffsets: {boottime: {secs: 1000000}}, rootfsPropagation: "shared",
		sysctl: {"kernel.shmmni": "77", "net.core.somaxconn": "99"},
		seccomp: {defaultAction: "SCMP_ACT_ALLOW", syscalls: [{names: ["sync"], action: "SCMP_ACT_ERRNO"}]}
	} | .linux.resources.pids.limit = 50
	| .hooks.startContainer = [{path: "/bin/sh", args: ["sh", "-c", "cat >/tmp/$NAME"], env: ["NAME=state"]}]'
	add_mount tmpfs /tree rro nosymfollow
	script='cd /proc/sys; cat kernel/domainname kernel/shmmni net/core/somaxconn /sys/fs/cgroup/pids.max
		cut -d" " -f19,41 /proc/self/stat; ionice; umask; uname -m; cut -c1-4 /proc/uptime
		awk "NR == 1 { print \$2 }" /proc/self/numa_maps; cat /proc/self/cgroup
		echo $(grep -E "^(NoNewPrivs|Seccomp):" /proc/self/status)
		awk "\$5 == \"/\" { print substr(\$7, 1, 6) } \$5 == \"/tree\" { print \$6 }" /proc/self/mountinfo'
	expected=(example.test 77 99 50 '7 3' 'best-effort: prio 6' 0077 i686 1000 bind:0 0::/
		'NoNewPrivs: 1 Seccomp: 2' shared 'ro,relatime,nosymfollow')
	shell "$script; echo done; exec sleep 100000"
	launch c1
	await_line c1.out '^done'
	assert_lines "$(<c1.out)" "${expected[@]}" 'done'
	assert_equal "$(jq -c '[.id, .status]' "$ROOTFS/tmp/state")" '["c1","created"]'
	run -0 rt exec c1 sh -c "$script; nproc"
	assert_lines "$output" "${expected[@]}" 1
}

@test "a startContainer hook that overruns is killed, and the program never runs" {
	bundle
	args touch /tmp/ran
	spec '.hooks.startContainer = [{path: "/bin/true"}, {path: "/bin/sleep", args: ["sleep", "1000"], timeout: 1}]'
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" "hook #1: hook ran past specified timeout of 1.0s"
	refute test -e "$ROOTFS/tmp/ran"
}

@test "the agent outlives an OOM kill and a fork bomb, and keeps nothing of an exec" {
	bundle
	spec 'del(.linux.namespaces[] | select(.type == "pid")) | .linux.resources += {memory: {limit: 33554432}, pids: {limit: 12}}'
	add_capabilities CAP_SYS_PTRACE
	launch c1
	agent_is_as_before() {
		[[ $(rt exec c1 sh -c 'cat; ls /proc/1/fd | wc -l; wc -l </proc/1/mounts' </dev/null) == "$before" ]]
	}
	before=$(rt exec c1 sh -c 'cat; ls /proc/1/fd | wc -l; wc -l </proc/1/mounts' </dev/null)
	run -137 rt exec c1 dd if=/dev/zero of=/dev/null bs=64M count=1
	run -255 rt exec c1 missing
	run -0 drive --terminal -- bulkhead --root "$STATE" exec --tty c1 tty
	assert_contains "$output" /dev/pts/0
	await agent_is_as_before
	run rt exec c1 sh -c 'while sleep 1000 >/dev/null 2>&1 & do :; done'
	assert_contains "$output" "Resource temporarily unavailable"
	rt kill --all c1 KILL
	await has_status c1 stopped
}

@test "a pause that fails leaves the container running" {
	bundle
	launch c1
	mount --bind "$STATE/c1/bulkhead.json"{,} # so that it cannot be replaced
	run rt pause c1
	umount "$STATE/c1/bulkhead.json"
	assert_contains "$output" 'save the state'
	has_status c1 running
	timeout 60 bulkhead --root "$STATE" exec c1 true </dev/null
}

@test "a privileged container gets kernel modules on demand, and can nest cgroups" {
	bundle
	add_capabilities CAP_SYS_ADMIN CAP_NET_ADMIN
	spec '(.mounts[] | select(.type == "cgroup") | .options) -= ["ro"] | .linux.resources.devices = [{allow: true, access: "rwm"}]'
	shell 'cd /sys/fs/cgroup; mkdir init; echo 1 >init/cgroup.procs; echo +memory >cgroup.subtree_control
		echo done; exec sleep 100000'
	launch c1
	await_line c1.out '^done'
	run -0 rt exec c1 sh -ec 'cat /proc/self/cgroup
		cd /dev/shm; mkdir lower upper work merged; touch lower/below
		mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged; ls merged
		ip link add br0 type bridge; ls /sys/class/net
		mkdir /dev/net; mknod /dev/net/tun c 10 200; : <>/dev/net/tun; ls -d /sys/class/misc/tun'
	assert_lines "$output" 0::/init below br0 lo /sys/class/misc/tun
}

@test "the agent hangs up on a container that reaches its ports by the guest's loopback" {
	bundle python
	add_capabilities CAP_SYS_MODULE
	args python3 -c 'import contextlib, socket
with contextlib.suppress(OSError):
    socket.if_nametoindex("vsock_loopback")  # has the kernel load that module
for port in 1024, 1025, 1030:
    with socket.socket(socket.AF_VSOCK) as local:
        local.settimeout(20)
        local.connect((1, port))
        print(local.recv(1))'
	run -0 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" "b''" "b''" "b''"
}

@test "the agent refuses to run anywhere but first in a guest" {
	run -1 unshare --mount --pid --fork "$BULKHEAD_PREFIX/libexec/bulkhead/bulkhead-agent"
	assert_contains "$output" "runs only as the first process of a bulkhead guest"
}
