# `bulkhead check` with its container, and the self-test. check/faults.c has the faults.
load lib/helpers

# Runs check with no other program in reach, and fails if anything of it outlasts its return.
check() {
	local status=0
	PATH=/nonexistent "$BULKHEAD_PREFIX/bin/bulkhead" --root "$STATE" check "$@" 3>&- 4>&- || status=$?
	[[ -z $(traces) ]] || fail "left behind: $(traces)" || return 99
	return $status
}

traces() {
	leftovers
	ls -A "$STATE"
	[[ -z ${CGROUP_NAME-} ]] || find /sys/fs/cgroup -name "$CGROUP_NAME" 2>/dev/null
	ip -o link | grep -E 'host0|eth0'
}

has_no_traces() {
	[[ -z $(traces) ]]
}

# Sets CGROUP_NAME once a container's VM is in its cgroup.
find_cgroup() {
	CGROUP_NAME=$(grep -ohsm 1 'bulkhead-check-.*' "/proc/$(vm_pids | head -n 1)/cgroup")
}

setup() {
	common_setup
	mkdir "$STATE"
}

# bats test_tags=kvm
@test "the self-test passes, whatever the operator's policy, and ends with its report" {
	local parts=(start idle clones vectors clock files network memory)
	# criu cannot save a sanitizer's shadow memory in good time.
	[[ -n ${SANITIZED-} ]] || parts+=(restore)
	mkdir -p /etc/bulkhead/policies
	echo '{"version": 1, "limits": {"memory_mib": 32}}' >/etc/bulkhead/policies/tight.json
	settings '.policy = "tight"'
	run -0 check --full "${parts[@]}"
	grep -E '^ok +container +ran on Linux .* in [0-9]+ ms$' <<<"$output"
	grep -E '^ +idle memory +[1-9][0-9.]* MiB$' <<<"$output"
	[[ ${lines[-1]} =~ ^\ +result\ +${#parts[@]}\ passed\ in\ [0-9]+\ s$ ]]
}

@test "each part of the self-test finds the fault that it is there for" {
	local faulty=$TOP/build/tests/integration/faulty-selftest program=$BULKHEAD_PREFIX/libexec/bulkhead/bulkhead-selftest
	[[ -x $faulty ]] || ninja -C "$TOP/build" tests/integration/faulty-selftest
	mount --bind "$faulty" "$program"
	run check --full clones vectors clock restore files network memory
	umount "$program"
	assert_equal "$status" 1
	grep -E '^FAILED +clones +a thread that is bound to vCPU 0 runs on 1' <<<"$output"
	grep -E '^FAILED +vectors .* register 15 lost its value' <<<"$output"
	grep -E '^FAILED +clock +the wall clock is [0-9]+ ms ahead' <<<"$output"
	grep -E '^FAILED +restore .* register 15 lost its value' <<<"$output"
	grep -E '^FAILED +files +the file that the guest wrote is wrong at byte 4096' <<<"$output"
	grep -E '^FAILED +network .*what the guest sent is wrong at byte 4096' <<<"$output"
	grep -E '^FAILED +memory +1 pages lost' <<<"$output"
	assert_contains "$output" 'FAILED: clones vectors clock restore files network memory'
}

@test "a start that boots for lack of a template is a warning in check, and fails the self-test" {
	install -dm 777 cache/templates
	settings --arg dir "$PWD/cache" '.cache_dir = $dir | .default_memory_mib = 64'
	run -1 check --full start
	grep -E '^no +template .*another user can write' <<<"$output"
	grep -E '^ok +container' <<<"$output"
	grep -E '^ +warning: booting without a template: another user' <<<"$output"
	grep -E '^FAILED +start +booting without a template' <<<"$output"
}

@test "check fails, with the cause, where all is in place and no guest runs" {
	mkdir -p prefix/{bin,share/qemu}
	cp /bin/false prefix/bin/qemu
	settings --arg dir "$PWD" '.qemu = $dir + "/prefix/bin/qemu" | .cache_dir = $dir + "/cache"'
	BULKHEAD_ENGINE=qemu-tcg run -1 check
	grep -E '^ok +qemu-tcg' <<<"$output"
	grep -E '^FAILED +container .*QEMU failed with status 1' <<<"$output"

	run -1 check --full speed
	assert_contains "$output" 'no part "speed": choose from start, idle'
}

@test "a self-test that is interrupted or killed leaves nothing" {
	local signal pid
	for signal in TERM KILL; do
		bulkhead --root "$STATE" check --full &>out 3>&- 4>&- &
		pid=$!
		await find_cgroup
		kill -$signal $pid
		wait $pid || assert_equal $? $((128 + $(kill -l $signal)))
		[[ $signal == KILL ]] || assert_equal "$(traces)" ''
		await has_no_traces
		assert_lacks "$(<out)" FAILED
	done
}
