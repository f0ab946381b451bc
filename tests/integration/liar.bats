# Whatever its agent does, a sandbox stays bounded on the host, tells no lie of its own, and can be
# deleted. liar/liar.c has the lies. Those that need no real guest are in tests/unit.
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
	rm -f "$ROOTFS"/{lying,lied}
	spec --arg lie "$1" '.hostname = $lie'
	rt --log "$PWD/log" --log-format json run --detach --bundle "$BUNDLE" --pid-file pid c1 </dev/null >out 2>err
	bulkhead --root "$STATE" kill c1 USR1 3>&- &
	await test -e "$ROOTFS/lying"
	# The reply may be lost in what follows it, so that mark is the proof.
	kill $! 2>/dev/null || true
	wait $! || true
}

# memory_kib PID: the most that it has held. For bulkhead-vm it is what it holds now, without the
# guest's RAM, which is a file's or has advice on huge pages.
memory_kib() {
	if [[ $(<"/proc/$1/comm") == bulkhead-vm* ]]; then
		awk '/^[0-9a-f]+-/ { inode = $5 } /^Rss:/ { rss = $2 }
			/^VmFlags:/ && inode == 0 && !/ (hg|nh)/ { sum += rss } END { print sum }' "/proc/$1/smaps"
	else
		awk '/^VmHWM/ { print $2 }' "/proc/$1/status"
	fi
}

# uses_no_cpu PID...: for half a second.
uses_no_cpu() {
	local files before
	files=$(printf '/proc/%d/stat\n' "$@")
	before=$(xargs cut -d' ' -f14,15 <<<"$files") || return
	sleep 0.5
	[[ $(xargs cut -d' ' -f14,15 <<<"$files") == "$before" ]]
}

# The host holds little for the guest, and works for it only while the guest itself runs.
assert_bounded() {
	local pids pid descriptors kib engine
	has_status c1 running
	pids=("$(jq -e .supervisor.pid "$STATE/c1/sandbox.json")" "$(<pid)" "$(pid_of bulkhead-vm)")
	for pid in "${pids[@]}"; do
		descriptors=$(find "/proc/$pid/fd" -mindepth 1 | wc -l)
		kib=$(memory_kib "$pid")
		((descriptors > 0 && descriptors < 1200)) || fail "$(<"/proc/$pid/comm") holds $descriptors descriptors"
		[[ -n ${SANITIZED-} ]] || ((kib > 0 && kib < 65536)) || fail "$(<"/proc/$pid/comm") holds $kib KiB"
	done
	(($(cat log err | wc -c) < 100000)) || fail "the log has grown to $(wc -c log err)"

	engine=$(pid_of qemu)
	engine=${engine:-$(pid_of bulkhead-vm)}
	kill -STOP "$engine"
	AWAIT_S=20 await uses_no_cpu "${pids[@]}"
	kill -CONT "$engine"
}

assert_deletable() {
	timeout 60 bulkhead --root "$STATE" delete --force c1
	assert_nothing_left
}

assert_printable() {
	refute grep -aP '[\x00-\x08\x0b-\x1f]' "$@"
}

# assert_delete_ends STATUS ARGUMENT...: that command, which the agent leaves unanswered.
assert_delete_ends() {
	rt --debug --log "$PWD/log" "${@:2}" </dev/null &>out &
	await_line log stalling
	timeout 60 bulkhead --root "$STATE" delete --force c1
	refute "-$1" wait $!
	assert_nothing_left
	rm log
}

@test "delete ends a create, a start or an exec that the agent never answers" {
	spec '.hostname = "stall-create"'
	assert_delete_ends 1 create --bundle "$BUNDLE" c1

	spec '.hostname = "stall-start"'
	rt --debug --log "$PWD/log" create --bundle "$BUNDLE" c1 </dev/null &>c1.out
	assert_delete_ends 1 start c1

	spec '.hostname = "stall-exec"'
	rt --debug --log "$PWD/log" run --detach --bundle "$BUNDLE" c1 </dev/null &>c1.out
	assert_delete_ends 255 exec c1 true
}

@test "floods of events, replies, connections and console output stay bounded" {
	for lie in flood-{events,replies,connections,console}; do
		begin_lie "$lie"
		await test -e "$ROOTFS/lied"
		assert_bounded
		assert_printable log err
		assert_deletable
	done
}

@test "an agent's text reaches no terminal or log as it is, and its pids never pass for the host's" {
	spec '.hostname = "escapes-create"'
	refute rt --log log --log-format json create --bundle "$BUNDLE" c1 2>err
	assert_contains "$(<err)" forged
	assert_contains "$(jq -r .msg log)" forged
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
