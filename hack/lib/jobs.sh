# Runs several jobs at once, and counts the tests that they report in TAP. A job that reports none has
# failed, and one that fails without saying which test did adds a failure of its own.
# shellcheck shell=bash

JOB_TIMEOUT_S=3000
FILES_PER_LAB=16
declare -A job_names=() job_starts=()
passed=0
failed=0
skipped=0
failures=()
job_times=()

# start_jobs FOLDER: where each job's log goes.
start_jobs() {
	job_logs=$1
	job_slots=${JOBS:-$(($(nproc) + 1))} # since a test often waits
	rm -rf "$job_logs"
	mkdir -p "$job_logs"
}

stop_jobs() {
	kill "${!job_names[@]}" 2>/dev/null || true
	wait
}

# record_job NAME STATUS SECONDS
record_job() {
	local log=$job_logs/$1.log good bad skips
	mapfile -t skips < <(grep -aiE '^(not )?ok .*# skip' "$log")
	mapfile -t bad < <(grep -aE '^not ok ' "$log" | grep -aiv '# skip')
	good=$(grep -aE '^ok ' "$log" | grep -aicv '# skip') || true
	if [[ -n ${CI-} ]]; then
		bad+=("${skips[@]}")
	else
		((skipped += ${#skips[@]})) || true
	fi
	if (($2 != 0 && ${#bad[@]} == 0)); then
		bad=("$( (($2 == 124)) && echo "timed out" || echo "exit status $2")")
	fi
	((good + ${#bad[@]} + ${#skips[@]})) || bad=("reported no test")
	job_times+=("$3 $1")
	((passed += good, failed += ${#bad[@]})) || true

	if ((${#bad[@]})); then
		failures+=("${bad[@]/#/$1: }")
		printf 'FAIL  %-36s %4d passed, %d failed %5d s\n' "$1" "$good" "${#bad[@]}" "$3"
		grep -avE '^(ok |\[[0-9]+/[0-9]+\] )' "$log" | tail -n 200 | sed 's/^/      /' || true
	else
		printf 'ok    %-36s %4d passed %15d s\n' "$1" "$good" "$3"
		((${#skips[@]} == 0)) || printf '      %s\n' "${skips[@]}"
	fi
}

await_job() {
	local pid status=0
	# `wait -n` overlooks a job that ended before it was called.
	while :; do
		for pid in "${!job_names[@]}"; do
			kill -0 "$pid" 2>/dev/null || break 2
		done
		sleep 0.2
	done
	wait "$pid" || status=$?
	record_job "${job_names[$pid]}" "$status" $((SECONDS - job_starts[$pid]))
	unset "job_names[$pid]"
}

# add_job NAME COMMAND...: starts it once there is room.
add_job() {
	((${#job_names[@]} < job_slots)) || await_job
	timeout --kill-after=20 "$JOB_TIMEOUT_S" "${@:2}" </dev/null &>"$job_logs/$1.log" &
	job_names[$!]=$1
	job_starts[$!]=$SECONDS
}

# add_check NAME COMMAND...: the same for a command that reports nothing, and is itself one test.
add_check() {
	# shellcheck disable=SC2016
	add_job "$1" bash -c '"$@" && printf "\nok %s\n" "$0"' "$@"
}

# add_integration_jobs PLACE COMMAND...: runs the test files on stdin by a command
# that ends in hack/integration. A lab takes long to boot and to make its templates, so it gets several.
add_integration_jobs() {
	local all file share shares chosen
	mapfile -t all
	if [[ $1 == emulation ]] || { [[ $1 == kvm ]] && have_kvm; }; then
		for file in "${all[@]}"; do
			add_job "$1-$(basename "$file" .bats)" "${@:2}" --on "$1" "$file"
		done
		return
	fi
	shares=$(((${#all[@]} + FILES_PER_LAB - 1) / FILES_PER_LAB))
	for ((share = 1; share <= shares; share++)); do
		mapfile -t chosen < <(printf '%s\n' "${all[@]}" | sed -n "$share~${shares}p")
		add_job "$1-$share" "${@:2}" --on "$1" "${chosen[@]}"
	done
}

finish_jobs() {
	while ((${#job_names[@]})); do
		await_job
	done
}

all_jobs_passed() {
	((failed == 0))
}

print_slowest_jobs() {
	echo "The slowest jobs:"
	printf '%s\n' "${job_times[@]}" | sort -rn | awk 'NF && NR <= 10 { printf "      %-36s %5d s\n", $2, $1 }'
}

summarize_jobs() {
	echo
	print_slowest_jobs
	echo
	all_jobs_passed || printf '%s\n' "${failures[@]}" ''
	((skipped == 0)) || echo "$skipped skipped"
	echo "$passed passed, $failed failed"
	all_jobs_passed
}
