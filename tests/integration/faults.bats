# Crashes, shortages and races on the host. The status is honest, nothing hangs, and delete --force
# leaves nothing. FAULT_ROUNDS and FAULT_SEED choose how many random faults, and which.
load lib/helpers
load lib/clients
load lib/shim

setup() {
	common_setup
	bundle
	RANDOM=${FAULT_SEED:-1}
	# bulkhead passes SIGTERM on to the container.
	runtime=(timeout --verbose --kill-after 5 120 bulkhead --root "$STATE")
}

teardown() {
	common_teardown && assert_no_shim_left && ip -all netns delete
}

clean_up_by_force() {
	"${runtime[@]}" delete --force c1
	assert_nothing_left
}

# Status 0 must mean that the program ran to its end, and a failure must not be a timeout.
assert_honest() {
	assert_lacks "$(<err)" 'timeout: sending signal'
	(($1 != 0)) || assert_equal "$(<out)" finished
}

# What a sandbox changes in a namespace that it joins.
pod_state() {
	ip -n pod -brief link | cut -d ' ' -f 1
	tc -n pod qdisc
	ip netns exec pod cat /proc/sys/net/ipv4/ip_local_port_range
}

make_pod() {
	ip netns add pod
	ip link add out0 up type veth peer name eth0 netns pod
	ip -n pod address add 10.9.0.2/24 dev eth0
	ip -n pod link set eth0 up
	pod_before=$(pod_state)
}

pod_is_as_before() {
	[[ $(pod_state) == "$pod_before" ]]
}

# use_network private|tap|gate
use_network() {
	spec --arg kind "$1" '.linux.namespaces |= map(select(.type != "network")) +
		{private: [{type: "network"}], tap: [{type: "network", path: "/run/netns/pod"}], gate: []}[$kind]'
}

sleep_at_most_ms() {
	sleep "$((RANDOM * $1 / 32768))e-3"
}

# Sets run_ms to what a run takes once there is a template.
time_a_run() {
	local started
	rt run --bundle "$BUNDLE" c1
	started=$(now_ms)
	rt run --bundle "$BUNDLE" c1
	run_ms=$(($(now_ms) - started))
}

# Its program ends by itself, so these may not last.
has_settled() {
	[[ $(rt state c1 2>/dev/null | jq -r .status) != @(creating|running) ]]
}

@test "SIGKILL of any process at a random moment of a run" {
	local networks=(gate tap private) round victims victim runner
	args echo finished
	make_pod
	time_a_run

	for ((round = 0; round < ${FAULT_ROUNDS:-6}; round++)); do
		use_network "${networks[round % 3]}"
		"${runtime[@]}" run --bundle "$BUNDLE" c1 </dev/null >out 2>err 3>&- &
		runner=$!
		sleep_at_most_ms "$run_ms"
		mapfile -t victims < <(our_processes)
		if ((${#victims[@]})); then
			victim=${victims[RANDOM % ${#victims[@]}]}
			echo "round $round: killing $victim of ${victims[*]}"
			echo "${victim#* }" >>killed
			kill -KILL "${victim% *}" || true
		fi
		status=0
		wait "$runner" || status=$?
		assert_honest "$status"
		await has_settled
		clean_up_by_force
		AWAIT_S=20 await pod_is_as_before || fail "left in the namespace: $(pod_state)"
	done
	[[ -z ${FAULT_ROUNDS-} ]] || echo "# killed: $(sort killed | uniq -c | xargs)" >&3
	# Nothing that was cached on the way is damaged.
	run -0 rt run --bundle "$BUNDLE" c1
}

@test "SIGKILL of a pod's shim, or of a child of it, at a random moment" {
	ROOTFS=$ROOTFS POD_CGROUP=$CGROUP/$BATS_SUITE_TEST_NUMBER. \
		python3 -B "$BATS_TEST_DIRNAME/callers/faults.py" "${FAULT_ROUNDS:-4}" "$RANDOM" 3>&- 4>&-
}

# bats test_tags=kvm,both
@test "SIGKILL of each process of a running container in turn stops it" {
	local index victims=(first)
	for ((index = 0; index < ${#victims[@]}; index++)); do
		launch c1
		mapfile -t victims < <(our_processes)
		echo "killing ${victims[index]}"
		kill -KILL "${victims[index]% *}"
		await has_status c1 stopped
		await is_gone "$(<c1.pid)"
		clean_up_by_force
	done
}

@test "SIGKILL of the gate ends the container's connections and refuses new ones, and it runs on" {
	local gate
	daemon peer net-peer serve 7000
	await_line "$SCRATCH/peer.log" listening
	use_network gate
	launch c1
	assert_contains "$(rt exec c1 nc 127.0.0.1 7000 <<<hello)" hello
	"${runtime[@]}" exec c1 nc 127.0.0.1 7000 -e cat </dev/null &>held 3>&- &
	await eval '[[ $(ss -Htn state established sport 7000) ]]'

	gate=$(pid_of bulkhead-gate)
	kill -KILL "$gate"
	wait $! || assert_lacks "$(<held)" 'timeout: '
	run -1 "${runtime[@]}" exec c1 nc 127.0.0.1 7000 <<<hello
	assert_lacks "$output" hello
	has_status c1 running
	clean_up_by_force
	stop_daemon peer
}

# fill FOLDER: uses up its file system.
fill() {
	refute dd if=/dev/zero of="$1/.filler" status=none
}

@test "a disk that fills under a container's state and volume is reported, and delete still works" {
	mkdir "$STATE" volume
	mount -t tmpfs -o size=64k full "$STATE"
	mount -t tmpfs -o size=64k full volume
	bind_mount volume /volume
	launch c1
	fill "$STATE"
	run -1 rt exec c1 dd if=/dev/zero of=/volume/file
	assert_contains "$output" 'No space left on device'

	run -1 "${runtime[@]}" pause c1
	assert_contains "$output" 'no space left on device'
	has_status c1 running
	assert_equal "$("${runtime[@]}" exec c1 echo awake)" awake
	rm "$STATE/.filler"
	rt pause c1
	fill "$STATE"
	run -1 "${runtime[@]}" resume c1
	has_status c1 paused
	rm "$STATE/.filler"
	rt resume c1
	fill "$STATE"
	"${runtime[@]}" delete --force c1

	rm "$STATE/.filler"
	rt create --bundle "$BUNDLE" c1 </dev/null &>out
	fill "$STATE"
	run -1 "${runtime[@]}" start c1
	assert_contains "$output" 'no space left on device'
	await has_status c1 stopped
	"${runtime[@]}" delete --force c1
	assert_equal "$(ls "$STATE")" ''
	umount --lazy "$STATE" volume
}

@test "a full disk under the state fails create, and one under the cache costs only time" {
	args echo finished
	mkdir "$STATE" cache
	mount -t tmpfs -o size=64k full "$STATE"
	fill "$STATE"
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'no space left on device'
	assert_equal "$(ls "$STATE")" ''
	umount "$STATE"

	mount -t tmpfs -o size=64k full cache
	settings --arg cache "$PWD/cache" '.cache_dir = $cache'
	run --separate-stderr rt run --bundle "$BUNDLE" c1
	umount --lazy cache
	assert_equal "$status $output" '0 finished'
}

@test "too few descriptors are an error that leaves nothing" {
	with_descriptors() {
		prlimit --nofile="$1" "${runtime[@]}" run --bundle "$BUNDLE" c1 3>&- 4>&-
	}
	local limit
	args echo finished
	for limit in 4 5 6 8 10 12 33 255; do
		run -1 with_descriptors "$limit"
		assert_contains "$output" 'bulkhead: '
		clean_up_by_force
	done
	assert_contains "$output" 'at least 256 open files'
	run -0 with_descriptors 256
	assert_equal "$output" finished
}

# Leaves the process only the gaps between those that it holds.
limit_descriptors() {
	prlimit --pid "$1" --nofile="$(($(find "/proc/$1/fd" -mindepth 1 -printf '%f\n' | sort -n | tail -n 1) + 1)):"
}

@test "execs that use up a supervisor's or a VM's descriptors fail by name, and lose no output" {
	local name count
	for name in bulkhead-superv bulkhead-vm; do
		launch c1
		rt exec c1 sh -c 'sleep 0' # the VM now holds the files that they need
		limit_descriptors "$(pid_of "$name")"
		for ((count = 0; count < 50; count++)); do
			"${runtime[@]}" exec --detach c1 sh -c 'echo up; exec sleep 100000' </dev/null &>"out$count" 3>&- || break
			AWAIT_S=60 await_line "out$count" '^up$'
		done
		assert_contains "$(<"out$count")" 'too many open files'
		has_status c1 running
		"${runtime[@]}" kill c1 KILL
		await has_status c1 stopped
		clean_up_by_force
		rm out*
	done
}

# race COUNT COMMAND...: runs that many at once, and prints how many succeeded.
race() {
	local pids=() pid wins=0 i
	for ((i = 0; i < $1; i++)); do
		"${runtime[@]}" "${@:2}" </dev/null &>>race.log 3>&- &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid" && ((++wins))
	done
	echo "$wins"
}

@test "racing commands on one id have one winner" {
	shell 'echo once >>/starts; exec sleep 100000'
	assert_equal "$(race 4 create --bundle "$BUNDLE" c1)" 1
	assert_equal "$(race 4 start c1)" 1
	await test -s "$ROOTFS/starts"
	assert_equal "$(race 4 pause c1)" 1
	assert_equal "$(race 4 resume c1)" 1
	race 4 exec c1 sleep 1000 >exec-wins &
	assert_equal "$(race 4 delete --force c1)" 4
	wait $!
	assert_equal "$(<exec-wins) $(<"$ROOTFS/starts")" '0 once'
}

@test "different commands on one id, each at a random moment, neither hang nor leave anything" {
	local commands=("create --bundle $BUNDLE c1" 'start c1' 'start c1' 'exec c1 true' 'pause c1' 'resume c1' 'kill c1 KILL'
		'state c1' 'delete c1' 'delete --force c1' "run --detach --bundle $BUNDLE c1")
	local round command delay_ms pids pid
	args true
	time_a_run
	args sleep 100000
	for ((round = 0; round < ${FAULT_ROUNDS:-4}; round++)); do
		pids=()
		for command in "${commands[@]}"; do
			delay_ms=$((${#pids[@]} ? RANDOM * 2 * run_ms / 32768 : 0))
			echo "round $round: $command after $delay_ms ms"
			# shellcheck disable=SC2086
			sleep "${delay_ms}e-3" && exec "${runtime[@]}" $command </dev/null 3>&- &>>race.log &
			pids+=($!)
		done
		# An exec waits for as long as its container is paused.
		for pid in "${pids[@]::3}" "${pids[@]:4}"; do
			wait "$pid" || (($? == 1)) || fail "a command hung or crashed: $(<race.log)"
		done
		clean_up_by_force
		wait "${pids[3]}" || assert_lacks "$(<race.log)" 'timeout: '
	done
}
