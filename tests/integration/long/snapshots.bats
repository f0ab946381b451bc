# Long runs of pause, snapshot and fork. FORKS, ROUNDS and KILLS make them shorter.
#   sudo TEST_TIMEOUT_S=1800 hack/integration long/snapshots

load ../lib/helpers
load ../lib/sandbox
load ../lib/snapshots

setup_file() {
	pull_fixture busybox
}

setup() {
	common_setup
	sandbox create box --image busybox
	start_worker box
}

teardown() {
	remove_sandboxes
	remove_snapshots
	common_teardown
	assert_equal "$(find "$DATA/sandboxes" -mindepth 1)" ''
}

# assert_few_files NAME: layers are merged and freed as they pile up.
assert_few_files() {
	(($(find "$DATA/sandboxes/$1" -maxdepth 1 -type f | wc -l) < 40))
}

# bats test_tags=kvm
@test "a chain of forks of forks loses nothing" {
	local parent=box number count=${FORKS:-50}
	for ((number = 1; number <= count; number++)); do
		sandbox fork "$parent" "fork$number"
		sandbox remove "$parent"
		parent=fork$number
		inside "$parent" 'hostname | tee -a /dev/shm/line >>/line'
	done
	worker_is_sound "$parent"
	assert_equal "$(inside "$parent" 'cmp /line /dev/shm/line; cat /line')" "$(seq -f fork%g "$count")"
	assert_few_files "$parent"
}

# bats test_tags=kvm
@test "rounds of pause and resume lose nothing" {
	local number count=${ROUNDS:-100}
	for ((number = 1; number <= count; number++)); do
		sandbox pause box
		inside box "echo $number | tee -a /dev/shm/rounds >>/rounds"
	done
	worker_is_sound box
	assert_equal "$(inside box 'cmp /rounds /dev/shm/rounds; cat /rounds')" "$(seq "$count")"
	assert_few_files box
}

# kill_during MILLISECONDS OPERATION...: kills it at a random moment within that time.
kill_during() {
	local delay=$((RANDOM % $1 + 1))
	echo "kill ${*:2} after $delay ms"
	timeout --foreground --signal KILL "${delay}e-3" "$RUNTIME" sandbox "${@:2}" 3>&- 4>&- || true
}

# took_ms OPERATION...
took_ms() {
	local start
	start=$(now_ms)
	sandbox "$@" >&2
	echo $(($(now_ms) - start))
}

# bats test_tags=kvm
@test "a kill at any moment leaves the sandbox running or resumable, and a copy whole or absent" {
	local number pause_ms resume_ms snapshot_ms fork_ms
	pause_ms=$(took_ms pause box)
	resume_ms=$(took_ms resume box)
	snapshot_ms=$(took_ms snapshot box snap)
	fork_ms=$(took_ms fork box child)
	for ((number = 0; number < ${KILLS:-10}; number++)); do
		sandbox remove --force child
		remove_snapshots
		kill_during "$pause_ms" pause box
		worker_is_sound box
		sandbox pause box
		kill_during "$resume_ms" resume box
		worker_is_sound box
		kill_during "$snapshot_ms" snapshot box snap
		if [[ -d $DATA/images/snap ]]; then
			sandbox create copy --image snap
			worker_is_sound copy
			sandbox remove copy
		fi
		kill_during "$fork_ms" fork box child
		[[ ! -d $DATA/sandboxes/child ]] || worker_is_sound child
	done
	worker_is_sound box
}

# kill_inside MILLISECONDS OPERATION...: kills the box's supervisor or VM at a random moment of that.
kill_inside() {
	local delay=$((RANDOM % $1 + 1)) victims=(bulkhead-super bulkhead-vm) victim operation
	victim=${victims[RANDOM % 2]}
	echo "kill $victim after $delay ms of ${*:2}"
	"$RUNTIME" sandbox "${@:2}" 3>&- 4>&- &
	operation=$!
	sleep "${delay}e-3"
	pid_of "$victim" | head -n1 | xargs -r kill -KILL || true
	wait "$operation" || true
}

# revive NAME: it has its processes if it was paused, and otherwise all that it had synced.
revive() {
	is_in_state "$1" paused || sandbox stop "$1" --timeout 0 || true
	if is_in_state "$1" paused; then
		worker_is_sound "$1"
	else
		sandbox start "$1"
		inside "$1" 'md5sum -c /data.md5; rm -f /failed'
		start_worker "$1"
		inside "$1" 'md5sum /data >/data.md5; sync'
	fi
}

# bats test_tags=kvm
@test "a kill of the supervisor or the VM at any moment loses nothing that was synced or saved" {
	local number pause_ms snapshot_ms
	inside box 'md5sum /data >/data.md5; sync'
	pause_ms=$(took_ms pause box)
	sandbox resume box
	snapshot_ms=$(took_ms snapshot box snap)
	for ((number = 0; number < ${KILLS:-10}; number++)); do
		remove_snapshots
		kill_inside "$pause_ms" pause box
		revive box
		sandbox pause box
		kill_inside "$pause_ms" resume box
		revive box
		kill_inside "$snapshot_ms" snapshot box snap
		revive box
		[[ -d $DATA/images/snap ]] || continue
		sandbox create copy --image snap
		worker_is_sound copy
		sandbox remove copy
	done
}

@test "a create, stop, start or remove that is killed can be done again" {
	local number start_ms stop_ms
	inside box 'echo kept >/file; sync'
	stop_ms=$(took_ms stop box)
	start_ms=$(took_ms start box)
	for ((number = 0; number < ${KILLS:-10}; number++)); do
		kill_during "$stop_ms" stop box
		sandbox stop box
		kill_during "$start_ms" start box
		sandbox start box
		assert_equal "$(inside box 'cat /file')" kept
		kill_during "$start_ms" create other --image busybox
		[[ ! -d $DATA/sandboxes/other ]] || sandbox start other
		kill_during "$stop_ms" remove --force other
		sandbox remove --force other
	done
	sandbox remove box
	await no_process_is_left
	assert_equal "$(ls "$DATA/drafts")" ''
}

# bats test_tags=kvm
@test "a pause, a snapshot or a fork that fills the host's disk fails, and the sandbox runs on" {
	local operation
	sandbox remove box
	mount -t tmpfs -o size=600m,mode=700 small "$DATA"
	pull_fixture busybox
	sandbox create box --image busybox --disk 64m
	start_worker box
	inside box 'head -c 60000000 /dev/urandom >/dev/shm/large; sync'
	fallocate -l $(($(df --output=avail -B1 "$DATA" | tail -n1) - (30 << 20))) "$DATA/filler"
	for operation in 'pause box' 'snapshot box snap' 'fork box child'; do
		# shellcheck disable=SC2086
		run -1 sandbox $operation
		assert_contains "${output,,}" 'no space left'
		is_in_state box running
		worker_is_sound box
	done
	rm "$DATA/filler"
	sandbox fork box child
	worker_is_sound child
	remove_sandboxes
	umount "$DATA"
}
