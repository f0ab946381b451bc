# The shim under real containerd, through ctr.
load lib/helpers
load lib/clients
load lib/shim

setup_file() {
	# A copy of the installation, whose shim a test may replace.
	mkdir -p "$SCRATCH/prefix/bin"
	cp "$BULKHEAD_PREFIX/bin/$SHIM" "$SCRATCH/prefix/bin"
	ln -s "$BULKHEAD_PREFIX"/{lib,libexec} "$SCRATCH/prefix"
	export PATH=$SCRATCH/prefix/bin:$PATH
	start_containerd ''
	ctr images import "$(image_archive busybox)"
}

teardown() {
	local id
	for id in $(ctr tasks list --quiet); do
		ctr tasks delete --force "$id"
	done
	ctr containers list --quiet | xargs -r ctr containers delete
	assert_no_shim_left
}

# ctr_run [OPTION...] IMAGE ID COMMAND...
ctr_run() {
	ctr run --runtime io.containerd.bulkhead.v2 --cgroup "$CGROUP/$BATS_SUITE_TEST_NUMBER.$RANDOM" "$@" 3>&- 4>&-
}

# inside ID COMMAND...
inside() {
	ctr tasks exec --exec-id "exec-$RANDOM" "$@" </dev/null
}

task_is() {
	[[ $(ctr tasks list | awk -v id="$1" '$1 == id { print $3 }') == "$2" ]]
}

watch_events() {
	daemon events ctr events
	await eval 'ctr namespaces label default "watched=$RANDOM"; grep -q /namespaces/update "$SCRATCH/events.log"'
}

task_topics() {
	await_line "$SCRATCH/events.log" /tasks/delete
	stop_daemon events
	grep -o '/tasks/[a-z-]*' "$SCRATCH/events.log"
	rm "$SCRATCH/events.log"
}

@test "ctr runs a container in a guest, with its streams and its status" {
	run -7 --separate-stderr ctr_run --rm "$IMAGE" one \
		sh -c 'cat /proc/sys/kernel/random/boot_id; read -r line; echo "$line" >&2; exit 7' <<<typed
	[[ $output == ????????-????-* && $output != "$(host_boot_id)" ]]
	assert_equal "$stderr" typed
}

# bats test_tags=kvm
@test "a task takes execs, a pause and signals, and its events come in order" {
	watch_events
	ctr_run --detach --memory-limit $((64 << 20)) "$IMAGE" one \
		sh -c 'trap "exit 5" USR1; touch /ready; sleep 1000 & wait'
	run -3 inside one sh -c 'until [ -e /ready ]; do sleep 0.1; done; echo joined; exit 3'
	assert_equal "$output" joined
	assert_equal "$(ctr tasks ps one | awk 'NR > 1 { print $1 }')" "$(ctr tasks list | awk '$1 == "one" { print $2 }')"

	run -0 ctr tasks metrics --format json one
	jq -e '.pids.current == 2 and (.memory.usage_limit // .memory.usage.limit) == 67108864' <<<"$output"

	ctr tasks pause one
	task_is one PAUSED
	ctr tasks resume one
	ctr tasks kill --signal USR1 one
	await task_is one STOPPED
	run -0 ctr tasks delete one
	assert_contains "$output" "exit code 5"
	assert_lines "$(task_topics)" /tasks/{create,start,exec-added,exec-started,exit,paused,resumed,exit,delete}
}

@test "a terminal has the caller's size, in a container and in an exec" {
	local script='echo up; until [ "$(stty size)" = "31 101" ]; do sleep 0.1; done; echo "sized $(tty)"'
	export -f ctr_run
	run -0 drive --terminal expect:up resize:31x101 expect:sized -- bash -c 'ctr_run --rm --tty "$IMAGE" one sh -c "$0"' "$script"
	assert_contains "$output" $'sized /dev/pts/0\r'
	ctr_run --detach "$IMAGE" two sleep 1000
	run -0 drive --terminal expect:up resize:31x101 expect:sized -- ctr tasks exec --tty --exec-id sized two sh -c "$script"
	assert_contains "$output" $'sized /dev/pts/0\r'
}

@test "an OOM kill is published before the exit" {
	watch_events
	run -137 ctr_run --rm --memory-limit $((16 << 20)) "$IMAGE" one dd if=/dev/zero of=/dev/null bs=64M count=1 </dev/null
	assert_lines "$(task_topics | grep -v start | uniq)" /tasks/{create,oom,exit,delete}
}

@test "a create that fails names the cause and leaves nothing" {
	run -1 ctr_run --rm "$IMAGE" one no-such-program </dev/null
	assert_contains "$output" 'executable file not found in $PATH'
	echo '{"engin": "kvm"}' >typo.json
	run -1 ctr_run --rm --runtime-config-path "$PWD/typo.json" "$IMAGE" two true </dev/null
	assert_contains "$output" engin
}

@test "the settings that the shim's options name choose a policy, which an annotation cannot loosen" {
	mkdir -p /etc/bulkhead/policies
	jq -n --arg audit "$PWD/audit" '{version: 1, $audit, limits: {pids: 17}}' >/etc/bulkhead/policies/closed.json
	jq -n '{version: 1, allow: ["*"], limits: {pids: 99}}' >/etc/bulkhead/policies/open.json
	jq '.policy = "closed"' /etc/bulkhead/config.json >handler.json
	run -1 ctr_run --rm --runtime-config-path "$PWD/handler.json" --annotation io.bulkhead.policy=open \
		--mount type=cgroup,src=cgroup,dst=/sys/fs/cgroup,options=ro \
		"$IMAGE" one sh -c 'cat /sys/fs/cgroup/pids.max; nslookup option.example 127.0.0.53' </dev/null
	assert_equal "${lines[0]}" 17
	await_line audit '"lookup_refused","host":"option.example"'
}

@test "a container outlives containerd's restart and its shim's upgrade" {
	local shim=$SCRATCH/prefix/bin/$SHIM
	ctr_run --detach --log-uri "file://$PWD/new folder/log" --mount "type=bind,src=$PWD,dst=/work,options=rbind" \
		"$IMAGE" one sh -c 'echo before; until [ -e /work/end ]; do sleep 0.1; done; echo after >&2; exit 7'
	cp "$shim" "$shim.new"
	mv "$shim.new" "$shim"
	kill_daemon containerd
	start_containerd ''
	task_is one RUNNING
	run -0 inside one echo exec works
	assert_equal "$output" "exec works"

	kill_daemon containerd
	touch end
	await_line "new folder/log" after
	start_containerd ''
	await task_is one STOPPED
	run -0 ctr tasks delete one
	assert_contains "$output" "exit code 7"
	assert_lines "$(<"new folder/log")" before after
}

@test "a shim that is killed leaves nothing behind" {
	watch_events
	ctr_run --detach "$IMAGE" one sleep 1000
	await_line "$SCRATCH/events.log" /tasks/start
	kill -KILL "$(shim_pids)"
	await_line "$SCRATCH/events.log" '/tasks/exit .*"exit_status":137'
	assert_lines "$(task_topics)" /tasks/{create,start,exit,delete}
}
