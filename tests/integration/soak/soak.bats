# What hack/soak runs.
load ../lib/helpers

report() {
	echo "# $*" >&3
}

# lifecycle ID NUMBER: takes a container through one of three lives.
lifecycle() {
	local status=0
	case $(($2 % 3)) in
	0)
		rt run --bundle "$BUNDLE" "$1" <<<"echo $2; exit 7" >"$1.out" 2>&1 || status=$?
		assert_equal "$status $(<"$1.out")" "7 $2"
		;;
	1)
		rt create --bundle "$BUNDLE" "$1" <<<'exec sleep 100000' &>"$1.out" || fail "$(<"$1.out")"
		rt start "$1"
		assert_equal "$(rt exec "$1" echo "$2" </dev/null)" "$2"
		rt kill "$1" KILL
		await has_status "$1" stopped
		rt delete "$1"
		;;
	2)
		rt run --detach --bundle "$BUNDLE" "$1" <<<'exec sleep 100000' &>"$1.out" || fail "$(<"$1.out")"
		rt pause "$1"
		rt delete --force "$1"
		;;
	esac
}

# worker NUMBER FIRST COUNT. It goes on after a failure, so that a run tells how often they come.
worker() {
	local i
	BUNDLE=$PWD/bundle$1
	for ((i = $2; i < $2 + $3; i++)); do
		# In the background, where errors still end it.
		lifecycle "c$1" $(($1 + i)) &>"c$1.failure" &
		wait $! && continue
		report "failed: $(sed '1! s/^/# /' "c$1.failure")"
		echo "c$1" >>failures
		rt delete --force "c$1"
	done
}

# What a lifecycle could add to, beside what assert_nothing_left sees.
holdings() {
	echo "$(wc -l </proc/self/mountinfo) mounts, $(ip -brief link | wc -l) links," \
		"$(find /run /dev/shm /var/{cache,lib}/bulkhead "$STATE" -not -path '/run/lab/*' | wc -l) files," \
		"$(du -sm /var/cache/bulkhead | cut -f1) MiB cached"
}

@test "many lifecycles at once neither fail nor leave anything" {
	local each=$(((SOAK_COUNT + 10 * SOAK_JOBS - 1) / (10 * SOAK_JOBS))) round job pids started first
	for ((job = 0; job < SOAK_JOBS; job++)); do
		bundle busybox "bundle$job"
		args sh
	done
	for round in {1..10}; do
		started=$(now_ms)
		pids=()
		for ((job = 0; job < SOAK_JOBS; job++)); do
			worker "$job" $((round * each)) "$each" &
			pids+=($!)
		done
		for job in "${pids[@]}"; do
			wait "$job"
		done
		assert_nothing_left
		report "$((round * each * SOAK_JOBS)) done, $((($(now_ms) - started) / (each * SOAK_JOBS))) ms each; $(holdings)"
		: "${first:=$(holdings)}"
		assert_equal "$(holdings)" "$first"
	done
	[[ ! -e failures ]] || fail "$(wc -l <failures) lifecycles failed"
}

# Each of these loads the container c1 with N of something, and leaves it running.
load_mounts() {
	mkdir -p volume
	spec --arg source "$PWD/volume" --argjson n "$1" \
		'.mounts += [range($n) | {destination: "/mnt/\(.)", type: "bind", $source, options: ["rbind"]}]'
	launch c1
	assert_equal "$(rt exec c1 grep -c ' /mnt/' /proc/mounts)" "$1"
}

load_environment() {
	spec --argjson n "$1" '.process.env += [range($n) | "NAME\(.)=" + "x" * 100]'
	launch c1
	assert_equal "$(rt exec c1 sh -c 'env | grep -c ^NAME')" "$1"
}

load_execs() {
	local i
	launch c1
	for ((i = 0; i < $1; i++)); do
		rt exec c1 true
	done
}

load_output_mib() {
	launch c1
	assert_equal "$(rt exec c1 dd if=/dev/zero bs=1M count="$1" status=none | wc -c)" $(($1 << 20))
}

# measure KIND N: sets elapsed_ms, and peak_kib for all of the sandbox's processes.
measure() {
	local started
	bundle
	started=$(now_ms)
	"load_$1" "$2"
	elapsed_ms=$(($(now_ms) - started))
	peak_kib=$(our_processes | while read -r pid _; do cat "/proc/$pid/status"; done | awk '/^VmHWM/ { sum += $2 } END { print sum }')
	rt delete --force c1
	report "$1 $2: $elapsed_ms ms, $peak_kib KiB"
}

@test "ten times the mounts, environment, execs or output cost at most in proportion" {
	local load usual_ms usual_kib
	measure execs 1
	for load in mounts:30 environment:200 execs:30 output_mib:16; do
		measure "${load%:*}" "${load#*:}"
		usual_ms=$elapsed_ms usual_kib=$peak_kib
		measure "${load%:*}" $((${load#*:} * 10))
		# Half as much again is for noise.
		((elapsed_ms < 15 * usual_ms && peak_kib < 2 * usual_kib))
	done
}
