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
