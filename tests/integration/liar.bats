# Whatever its agent does, a sandbox stays bounded on the host, tells no lie of its own, and can be
# deleted. liar/liar.c has the lies.
load lib/helpers

setup_file() {
	[[ -x $TOP/build/tests/integration/lying-agent ]] || ninja -C "$TOP/build" tests/integration/lying-agent
	"$TOP/hack/guest-image" "$TOP/build/tests/integration/lying-agent" "$SCRATCH/liar"
}

setup() {
	common_setup
	settings --arg image "$SCRATCH/liar" '.guest_image = $image'
	bundle
}

begin_lie() {
	echo "lie: $1"
	spec --arg lie "$1" '.hostname = $lie'
	rt --log "$PWD/log" --log-format json run --detach --bundle "$BUNDLE" --pid-file pid c1 </dev/null >out 2>err
	# The reply may be lost in what follows it.
	timeout 30 bulkhead --root "$STATE" kill c1 USR1 || true
}

assert_bounded() {
	local pid name descriptors
	while read -r pid name; do
		[[ $name != qemu* ]] || continue
		descriptors=$(find "/proc/$pid/fd" -mindepth 1 | wc -l)
		((descriptors < 1200)) || fail "$name holds $descriptors descriptors"
		cat "/proc/$pid/status" >status 2>/dev/null || continue # the victim of a staged OOM kill
		[[ $name == bulkhead-vm* || -n ${SANITIZED-} ]] ||
			awk -v name="$name" '/^VmHWM/ && $2 > 65536 { print name, $0; exit 1 }' status
	done < <(our_processes)
	(($(cat log err | wc -c) < 100000)) || fail "the log has grown to $(wc -c log err)"
}

assert_deletable() {
	timeout 60 bulkhead --root "$STATE" delete --force c1
	assert_nothing_left
}

assert_printable() {
	refute grep -aP '[\x00-\x08\x0b-\x1f]' "$@"
}

@test "an agent that breaks the protocol ends its container with a message" {
	for lie in disconnect garbage; do
		begin_lie "$lie"
		await has_status c1 stopped
		assert_contains "$(<err)" 'bulkhead: '
		assert_deletable
	done
}

@test "an agent that stalls cannot hold off SIGKILL or delete" {
	begin_lie stall
	timeout 60 bulkhead --root "$STATE" kill c1 KILL
	await has_status c1 stopped
	assert_deletable

	begin_lie half-frame
	has_status c1 running || has_status c1 stopped
	assert_deletable
}

# assert_delete_ends ARGUMENT...: that command, which the agent leaves unanswered.
assert_delete_ends() {
	rt --debug --log "$PWD/log" "$@" </dev/null &>out &
	await_line log stalling
	timeout 60 bulkhead --root "$STATE" delete --force c1
	refute wait $!
	assert_nothing_left
	rm log
}

@test "delete ends a create, a start or an exec that the agent never answers" {
	spec '.hostname = "stall-create"'
	assert_delete_ends create --bundle "$BUNDLE" c1

	spec '.hostname = "stall-start"'
	rt --debug --log "$PWD/log" create --bundle "$BUNDLE" c1 </dev/null &>c1.out
	assert_delete_ends start c1

	spec '.hostname = "stall-exec"'
	rt --debug --log "$PWD/log" run --detach --bundle "$BUNDLE" c1 </dev/null &>c1.out
	assert_delete_ends exec c1 true
}

@test "an agent that refuses to delete a pod's container loses the pod" {
	POD_CGROUP=$CGROUP/$BATS_SUITE_TEST_NUMBER. ROOTFS=$ROOTFS \
		python3 -B "$BATS_TEST_DIRNAME/callers/scenarios.py" refused_delete 3>&- 4>&-
}

@test "floods of events, replies, connections and console output stay bounded" {
	for lie in flood-{events,replies,connections,console}; do
		begin_lie "$lie"
		sleep 2 # of flooding
		assert_bounded
		assert_printable log err
		assert_deletable
	done
}

@test "a guest whose container has a limit gains no memory by asking" {
	spec '.hostname = "ask-for-memory" | .linux.resources.memory.limit = 33554432'
	launch c1
	rt events c1 >seen &
	await_line seen '"type":"oom"'
	(($(rt exec c1 awk '/MemTotal/ { print $2 }' /proc/meminfo) < 256 << 10))
}

@test "an exit status out of range never reads as success" {
	spec '.hostname = "claim-exit"'
	shell 'exec >/dev/null 2>&1; touch /closed; exec sleep 100000'
	run -255 drive --pid-file pid "run:until [ -e $ROOTFS/closed ]; do sleep 0.1; done" \
		"run:bulkhead --root $STATE kill c1 USR1 || true" -- \
		bulkhead --root "$STATE" run --detach --bundle "$BUNDLE" --pid-file "$PWD/pid" c1
}

@test "an agent's text reaches no terminal or log as it is, and its pids never pass for the host's" {
	spec '.hostname = "escapes-create"'
	refute rt --log log --log-format json create --bundle "$BUNDLE" c1 2>err
	assert_printable err log
	assert_equal "$(jq -s 'map(select(.msg == "forged")) | length' log)" 0

	spec '.hostname = "escapes-network" | del(.linux.namespaces[] | select(.type == "network"))'
	refute rt run --detach --bundle "$BUNDLE" c1 </dev/null &>err
	assert_contains "$(<err)" forged
	assert_printable err

	bundle
	begin_lie none
	rt ps c1 >table
	rt events --stats c1 >stats
	assert_printable table stats
	assert_equal "$(wc -l <table)" 3
	jq -e '.type == "stats"' stats
	rt ps --format json c1 | jq -e --argjson pid "$(<pid)" '. == [$pid]'
}
