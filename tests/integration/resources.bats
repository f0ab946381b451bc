# Limits, in the guest and in the host's cgroup. The `lab` tests see cgroup v2 and systemd.
load lib/helpers
load lib/clients

MIB=$((1 << 20))

# limit JSON: adds to linux.resources.
limit() {
	spec --argjson limits "$1" '.linux.resources *= $limits'
}

# hog MIB: a command that needs that much memory at once.
hog() {
	echo "dd if=/dev/zero of=/dev/null bs=$1M count=1 status=none"
}

in_c1() {
	rt exec c1 sh -c "$1"
}

is_unified() {
	[[ -f /sys/fs/cgroup/cgroup.controllers ]]
}

# host_file V2_FILE V1_FILE: the text of a file of the host's cgroup at $BUNDLE_CGROUP.
host_file() {
	if is_unified; then
		cat "/sys/fs/cgroup$BUNDLE_CGROUP/$1"
	else
		cat "/sys/fs/cgroup/${2%%.*}$BUNDLE_CGROUP/$2"
	fi
}

host_quota() {
	host_file cpu.max cpu.cfs_quota_us | cut -d' ' -f1 | sed 's/max/-1/'
}

host_memory_mib() {
	echo $(($(host_file memory.max memory.limit_in_bytes) / MIB))
}

host_oom_kills() {
	host_file memory.events memory.oom_control | awk '$1 == "oom_kill" { print $2 }'
}

# Leaves the sandbox little more memory than it has now, and no swap.
squeeze_host_cgroup() {
	local bytes=$(($(host_file memory.current memory.usage_in_bytes) + MIB))
	if is_unified; then
		echo 0 >"/sys/fs/cgroup$BUNDLE_CGROUP/memory.swap.max" || true
		echo "$bytes" >"/sys/fs/cgroup$BUNDLE_CGROUP/memory.max"
	else
		echo 0 >"/sys/fs/cgroup/memory$BUNDLE_CGROUP/memory.swappiness"
		echo "$bytes" >"/sys/fs/cgroup/memory$BUNDLE_CGROUP/memory.limit_in_bytes"
	fi
}

# The stand-in and the VM are in the cgroup.
assert_confined() {
	local pid
	for pid in "$(<c1.pid)" $(vm_pids); do
		grep -qE "(^0:|[:,]memory[^:]*):$BUNDLE_CGROUP\$" "/proc/$pid/cgroup" || fail "$pid is in $(</proc/"$pid"/cgroup)"
	done
}

# Starts c1 with small limits, and moves them up and down.
check_memory_limits() {
	limit "{\"memory\": {\"limit\": $((64 * MIB)), \"swap\": $((64 * MIB))}}"
	launch c1
	assert_confined
	local cap
	cap=$(host_memory_mib)
	((cap > 256 && cap < 1024))
	in_c1 "$(hog 40)"
	assert_equal "$(host_oom_kills)" 0
	run -137 in_c1 "exec $(hog 80)"
	assert_equal "$(host_oom_kills)" 1
	assert_equal "$(host_memory_mib)" "$cap"
	assert_confined

	rt update --memory 400m --memory-swap 400m c1
	(($(host_memory_mib) >= cap + 256))
	in_c1 "$(hog 300)"
	rt update --resources - c1 <<<"{\"memory\": {\"limit\": $((32 * MIB))}}"
	run -137 in_c1 "exec $(hog 40)"
	has_status c1 running
}

check_cpu_limits() {
	local all last
	all=$(getconf _NPROCESSORS_ONLN)
	last=$((all - 1))
	((all <= 32)) || all=32
	rt update --cpu-quota 90000 --cpu-period 100000 --cpu-share 512 c1
	assert_lines "$(in_c1 'nproc; cat /sys/fs/cgroup/cpu.max')" 1 '90000 100000'
	assert_equal "$(host_quota)" 90000
	rt update --cpu-quota -1 c1
	assert_equal "$(in_c1 nproc)" "$all"
	assert_equal "$(host_quota)" -1
	rt update --cpuset-cpus "$last" c1
	assert_equal "$(in_c1 nproc)" 1
	assert_equal "$(host_file cpuset.cpus cpuset.cpus)" "$last"
}

# The limit is only read back, and is this cgroup's alone, so any disk will do.
check_io_limits() {
	local disks=(/sys/block/*/dev) disk
	disk=$(<"${disks[0]}")
	jq -n "{blockIO: {throttleWriteBpsDevice: [{major: ${disk%:*}, minor: ${disk#*:}, rate: 1073741824}]}}" |
		rt update --resources - c1
	assert_contains "$(host_file io.max blkio.throttle.write_bps_device | sed 's/rbps=max wbps=//')" "$disk 1073741824"
}

@test "memory, CPU and I/O limits hold, and update moves them up and down" {
	bundle
	check_memory_limits
	check_cpu_limits
	check_io_limits
}

# bats test_tags=lab
@test "limits hold and move on cgroup v2" {
	is_unified
	bundle
	check_memory_limits
	check_cpu_limits
	modprobe -a loop bfq
	check_io_limits
	rt update --blkio-weight 300 c1
	assert_equal "$(host_file io.bfq.weight)" 'default 300'
}

# bats test_tags=lab
@test "with systemd the sandbox is a scope, whose limits survive a reload" {
	rt() {
		bulkhead --root "$STATE" --systemd-cgroup "$@" 3>&- 4>&-
	}
	bundle
	spec '.linux.cgroupsPath = "tests-a.slice:bulkhead:c1"'
	BUNDLE_CGROUP=/tests.slice/tests-a.slice/bulkhead-c1.scope
	limit "{\"memory\": {\"limit\": $((64 * MIB))}, \"cpu\": {\"quota\": 190000}}"
	launch c1
	assert_confined
	run -137 in_c1 "exec $(hog 80)"
	assert_equal "$(host_oom_kills)" 1
	modprobe bfq
	rt update --cpu-quota 150000 --cpuset-cpus 0 --blkio-weight 300 c1
	systemctl daemon-reload
	assert_equal "$(host_file io.bfq.weight)" 'default 300'
	systemctl is-active bulkhead-c1.scope
	assert_equal "$(host_quota) $(host_memory_mib) $(host_file cpuset.cpus)" '150000 386 0'
	rt delete --force c1
	refute '-[34]' systemctl is-active bulkhead-c1.scope
	[[ ! -e /sys/fs/cgroup$BUNDLE_CGROUP ]]
}

@test "a container over its memory limit exits 137, and events says why" {
	bundle
	limit "{\"memory\": {\"limit\": $((32 * MIB))}, \"pids\": {\"limit\": 9}}"
	shell "until [ -e /go ]; do sleep 0.1; done; exec $(hog 512)"
	rt run --keep --bundle "$BUNDLE" c1 &
	local runner=$! follower status=0
	await has_status c1 running

	run -0 rt events --stats c1
	jq -e --argjson limit $((32 * MIB)) '.type == "stats" and .id == "c1" and (.data |
		.memory.usage.limit == $limit and .memory.usage.usage > 0 and .memory.raw.anon > 0 and
		.cpu.usage.total > 0 and .pids.limit == 9 and .pids.current > 0)' <<<"$output"
	rt events --interval 0.2s c1 >seen &
	follower=$!
	await_line seen '"type":"stats"'
	touch "$ROOTFS/go"
	wait "$runner" || status=$?
	assert_equal "$status" 137
	wait "$follower"
	assert_equal "$(grep -v '"stats"' seen)" '{"type":"oom","id":"c1"}'
	assert_equal "$(host_oom_kills)" 1
	run -1 rt events c1
	assert_contains "$output" 'container with id c1 is not running'
}

@test "a guest that runs out of memory kills the hog, even one to be spared, and none of its own helpers" {
	settings '.default_memory_mib = 192'
	bundle
	spec '.process.oomScoreAdj = -997'
	mkdir volume
	bind_mount volume /v
	launch c1
	rt exec c1 ls /v
	run -137 rt exec c1 sh -c "exec $(hog 600)"
	touch volume/new
	assert_equal "$(timeout 60 bulkhead --root "$STATE" exec c1 ls /v)" new
}

@test "a guest whose helper is killed ends with a message" {
	bundle
	spec 'del(.linux.namespaces[] | select(.type == "pid"))'
	# The helper is the agent's eldest child, and cannot die until it has a change to hear of.
	shell 'read -r helper _ </proc/1/task/1/children; kill -KILL "$helper"; touch /v/killed; exec sleep 60'
	mkdir volume
	bind_mount volume /v
	(await test -e volume/killed && touch volume/new) 3>&- &
	run -255 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" "follows the host's files ended with status 137"
}

@test "page cache kills nothing, and the CPU quota and pids limit hold from the start" {
	bundle
	limit "{\"memory\": {\"limit\": $((64 * MIB))}, \"cpu\": {\"quota\": 80000}, \"pids\": {\"limit\": 4}}"
	launch c1
	assert_equal "$(host_quota)" 80000
	assert_equal "$(in_c1 nproc)" 1
	run in_c1 'for i in 1 2 3 4; do sleep 100 >&- 2>&- & done'
	assert_contains "$output" "can't fork"
	rt update --pids-limit -1 --cpu-quota -1 c1
	in_c1 'truncate -s 300M /f && dd if=/dev/zero of=/f bs=1M count=80 conv=notrunc && dd if=/f of=/dev/null bs=1M'
	assert_equal "$(host_oom_kills)" 0
}

@test "an update that is refused changes nothing" {
	bundle
	limit "{\"memory\": {\"limit\": $((64 * MIB)), \"swap\": $((64 * MIB))}}"
	launch c1
	refuses() {
		run -1 rt update "${@:2}" c1
		assert_contains "$output" "$1"
	}
	refuses '--memory: invalid size' --memory 1x
	refuses '--cpu-share: invalid number' --cpu-share -2
	refuses 'memory+swap limit should be >= memory limit' --memory 1.5GiB
	refuses 'memory.kernel is not supported' --kernel-memory 8m
	refuses 'l3-cache-schema is not supported' --l3-cache-schema L3:0=1
	refuses cpuset.cpus --cpu-quota 50000 --cpuset-cpus 1023
	refuses 'stdin: line 1: memory.limit: expected a number' -r - <<<'{"memory": {"limit": "1g"}}'
	refuses 'rejecting memory limit 4096 <= usage' -r - <<<'{"memory": {"limit": 4096, "checkBeforeUpdate": true}}'
	refuses memory.made_up -r - <<<'{"memory": {"limit": 33554432}, "unified": {"memory.made_up": "1"}}'
	assert_lines "$(in_c1 'cd /sys/fs/cgroup; cat memory.max cpu.max')" $((64 * MIB)) 'max 100000'
	assert_equal "$(host_quota)" -1
}

@test "Docker reports an OOM kill in the guest, and only that" {
	start_docker
	run -137 docker_run --name hog --network none -m 64m "$IMAGE" sh -c "exec $(hog 512)"
	run -137 docker_run --name killed --network none -m 64m "$IMAGE" sh -c 'exit 137'
	assert_lines "$(docker inspect -f '{{.State.OOMKilled}}' hog killed)" true false
	remove_containers docker
}

@test "deleting a stopped container spares another that has taken over its cgroupsPath" {
	bundle
	args true
	rt run --keep --bundle "$BUNDLE" first
	await eval '[[ -z $(our_processes) ]]'
	args sleep 100000
	launch second
	rt delete first
	assert_equal "$(rt exec second echo alive)" alive
}

@test "an interrupted events leaves no thread in the supervisor" {
	threads() {
		find "/proc/$(pid_of bulkhead-superv)/task" -mindepth 1 -maxdepth 1 | wc -l
	}
	local before i
	bundle
	launch c1
	before=$(threads)
	for i in 1 2 3 4 5; do
		bulkhead --root "$STATE" events --interval 100ms c1 >"seen$i" 3>&- 4>&- &
		await_line "seen$i" stats
		kill $!
	done
	await eval '(($(threads) <= before))'
}

@test "without cgroupsPath the sandbox gets a cgroup of its own, which delete removes" {
	local made
	bundle
	limit "{\"memory\": {\"limit\": $((64 * MIB))}}"
	spec 'del(.linux.cgroupsPath)'
	launch c1
	made=$(sed -nE 's,.*/(bulkhead-c1-[0-9a-f]{8})$,\1,p' "/proc/$(<c1.pid)/cgroup" | sort -u)
	[[ $(find /sys/fs/cgroup -name "$made" 2>/dev/null) ]]
	rt delete --force c1
	assert_equal "$(find /sys/fs/cgroup -name "$made" 2>/dev/null)" ''
}

@test "the VM has its container's oomScoreAdj, and its death by the host's OOM killer is reported" {
	local pid status=0
	bundle
	limit "{\"memory\": {\"limit\": $((150 * MIB))}}"
	spec '.process.oomScoreAdj = 300'
	shell "until [ -e /go ]; do sleep 0.1; done; $(hog 140)"
	rt run --keep --bundle "$BUNDLE" c1 2>c1.err &
	local runner=$!
	await has_status c1 running
	for pid in $(vm_pids); do
		assert_equal "$(<"/proc/$pid/oom_score_adj")" 300
	done
	await squeeze_host_cgroup
	touch "$ROOTFS/go"
	wait "$runner" || status=$?
	assert_equal "$status" 137
	assert_contains "$(<c1.err)" 'the host killed the VM for lack of memory'
}
