# What hack/serve-soak runs.

load ../lib/helpers
load ../lib/sandbox
load ../lib/serve

setup_file() {
	bulkhead image pull --quiet --name base "docker-archive:$(fixture image_folder busybox)/image.tar" >/dev/null 3>&- 4>&-
}

teardown() {
	serve_teardown
}

report() {
	echo "# $*" >&3
}

count() {
	find "$@" 2>/dev/null | wc -l
}

# confine_server BYTES|max: the server and its sandboxes get a cgroup of their own, which is $HOLDER.
confine_server() {
	if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
		HOLDER=/sys/fs/cgroup$CGROUP/host$BATS_SUITE_TEST_NUMBER
		mkdir -p "$HOLDER/server"
		echo +cpu +memory +pids >"${HOLDER%/*}/cgroup.subtree_control"
		echo +cpu +memory +pids >"$HOLDER/cgroup.subtree_control"
		echo "$1" >"$HOLDER/memory.max"
	else
		HOLDER=/sys/fs/cgroup/memory$CGROUP/host$BATS_SUITE_TEST_NUMBER
		mkdir -p "$HOLDER/server"
		echo "${1/max/-1}" >"$HOLDER/memory.limit_in_bytes"
	fi
	printf '#!/bin/sh -e\necho $$ >%q/server/cgroup.procs\nexec bulkhead "$@"\n' "$HOLDER" >confined
	chmod +x confined
	RUNTIME=$PWD/confined
}

# What a sandbox could leave. A zombie counts as a process.
holdings() {
	local pid
	printf '%s, ' "$(pgrep -c '^(bulkhead|qemu)') processes" "$(wc -l </proc/self/mountinfo) mounts" \
		"$(count "$HOLDER" -type d) cgroups" "$(count "$DATA" /run /dev/shm /var/cache/bulkhead -not -path '/run/lab/*') files"
	for pid in "$SERVER" "$(pid_of bulkhead-front)"; do
		printf '%s; ' "$(<"/proc/$pid/comm") $pid: $(count "/proc/$pid/fd/" -type l) descriptors"
	done
}

holds() {
	[[ $(holdings) == "$1" ]]
}

heap_kib() {
	awk '/^RssAnon/ { sum += $2 } END { print sum }' "/proc/$SERVER/status" "/proc/$(pid_of bulkhead-front)/status"
}

# churn COUNT
churn() {
	sdk churn.js "$1" "$SOAK_JOBS" >&3
	assert_equal "$(api GET /v2/sandboxes)" '200 []'
	await has_ready 2
}

@test "many creates and kills at once neither fail nor leave anything" {
	local first=$((SOAK_COUNT / 10)) id held kib
	confine_server max
	start_server --ready 2 --allow a.test
	assert_contains "$(api POST /v2/sandboxes -d '{"templateID": "base", "timeout": 3000}')" '201 '
	id=$(jq -r .sandboxID answer)
	assert_contains "$(api POST "/sandboxes/$id/snapshots" -d '{"name": "saved"}')" '201 '
	assert_equal "$(api DELETE "/sandboxes/$id")" '204 '
	await has_ready 2
	held=$(holdings)
	report "before: $held"

	churn "$first"
	kib=$(heap_kib)
	churn $((SOAK_COUNT - first))
	await holds "$held" || fail "now: $(holdings)"
	report "after: $(holdings)"
	report "the server's heap: $kib KiB after $first sandboxes, and $(heap_kib) KiB after $SOAK_COUNT"
	(($(heap_kib) < kib + 1024))
	stop_server
	assert_equal "$(find "$DATA"/{drafts,sandboxes} -mindepth 1)$(<server.log)" ''
}

@test "a server whose memory is full refuses creates, and harms no sandbox" {
	confine_server $((1536 << 20))
	start_server --ready 2
	sdk full.js >&3
	assert_equal "$(cat "$HOLDER"/memory.{events,oom_control} 2>/dev/null | grep '^oom_kill ')" 'oom_kill 0'
	assert_equal "$(<server.log)" ''
}
