# No output is lost or reordered, and no input goes to the wrong reader.
load lib/helpers
load lib/checkpoint

TAKE_TURNS='i=0; while [ $i -lt 400 ]; do echo $((i += 1)); echo $((i += 1)) >&2; done'

@test "stdout and stderr keep their order in one file or pipe, and stay apart in two" {
	bundle
	shell "$TAKE_TURNS; exec sleep 100000"
	rt run --detach --bundle "$BUNDLE" c1 </dev/null >file 2>&1
	await_line file '^400$'
	assert_equal "$(<file)" "$(seq 400)"
	assert_equal "$(rt exec c1 sh -c "$TAKE_TURNS" 2>&1)" "$(seq 400)"
	rt exec c1 sh -c "$TAKE_TURNS" >>appended 2>>appended
	assert_equal "$(<appended)" "$(seq 400)"
	rt exec c1 sh -c "$TAKE_TURNS" >odd 2>even
	assert_equal "$(cat odd even)" "$(seq 1 2 400 && seq 2 2 400)"
}

background_jobs() {
	local job='(until [ -e /$0 ]; do sleep 0.1; done; seq 50000; echo late >&2; touch /$0.done) & seq 3; exit 6'
	bundle
	launch c1

	rt exec --detach --pid-file pid c1 sh -c "$job" detached </dev/null >out 2>err
	await is_gone "$(<pid)"
	cat out
	touch "$ROOTFS/detached"
	await_line err late
	await_line out '^50000$'
	cksum out err

	# A pipe from the command ends only when the job has closed it too.
	rm out
	{ rt exec c1 sh -c "$job" piped </dev/null 2>/dev/null || echo "status $?" >status; } | cat >out &
	await_line out '^3$'
	touch "$ROOTFS/piped"
	wait $!
	await test -s status
	cat status
	cksum out

	# A job whose reader has left gets SIGPIPE.
	rt exec --detach c1 sh -c '(yes; echo $? >/status) 2>/dev/null &' </dev/null | head -n 100000 | tail -n 1
	await test -s "$ROOTFS/status"
	cat "$ROOTFS/status"
}

# bats test_tags=kvm
@test "an exec's background job outlives it, and its output arrives" {
	same_as_runc background_jobs
}

@test "neither an exec nor its container waits for a background job" {
	bundle
	spec 'del(.linux.namespaces[] | select(.type == "pid"))'
	shell 'until [ -e /end ]; do sleep 0.1; done'
	launch c1
	rt exec c1 sh -c '(while :; do cat /say; sleep 0.1; done) 2>/dev/null & echo early' </dev/null >out 2>err
	assert_equal "$(<out)" early
	echo late >"$ROOTFS/say"
	await_line out late

	# The job goes on writing, and must not keep its container from ending.
	touch "$ROOTFS/end"
	await has_status c1 stopped
}

@test "a checkpoint waits for a slow reader, and fails if output or input would be lost" {
	bundle
	shell 'seq 30000; touch /written; until [ -e /read ]; do sleep 0.1; done; read -r line; touch /$line; exec tail -f /dev/null'
	mkfifo pipe input
	(until [[ -e begin ]]; do sleep 0.1; done && cat >first) <pipe 3>&- 4>&- &
	reader=$!
	rt run --detach --bundle "$BUNDLE" c0 <>input >pipe 2>err
	await test -e "$ROOTFS/written"
	run -1 rt checkpoint c0
	assert_contains "$output" 'output that nobody is reading'
	has_status c0 running
	test ! -e checkpoint/bulkhead/manifest.json

	# The input comes while the checkpoint waits for the reader.
	rt checkpoint --image-path second c0 2>refusal &
	await eval 'find second -name inventory.img | grep -q .'
	sleep 1
	echo typed >input
	sleep 1
	touch begin
	refute wait $!
	assert_contains "$(<refusal)" 'input that it has not read'

	touch "$ROOTFS/read"
	await test -e "$ROOTFS/typed"
	rt exec --detach --pid-file pid c0 sh -c '(until [ -e /restored ]; do sleep 0.1; done; echo late) &' </dev/null &>job
	await is_gone "$(<pid)"
	rt checkpoint c0
	wait "$reader"
	assert_equal "$(<first)" "$(seq 30000)"

	# The exec's background job has lost its reader, and must not die of that.
	restore c0
	touch "$ROOTFS/restored"
	await_line c0.out late
}

# at_a_shell STEP...: drives an interactive shell, in which `b` is the runtime.
at_a_shell() {
	cat >rc <<-END
		PS1='host> '
		alias b='bulkhead --root $STATE'
	END
	drive --terminal 'expect:host> ' "$@" 'send:exit 0\n' -- bash --rcfile rc -i 3>&- 4>&-
}

# for_the_shell WORD: the steps that have the shell note a word, in three lines that are typed apart.
for_the_shell() {
	for _ in 1 2 3; do
		steps+=("send:echo $1 >>shell; echo no''ted\\n" expect:noted)
	done
}

# A reader in the guest, which shows with a growing file that it runs.
READER='(while echo >>ticks; do sleep 0.1; done) >/dev/null 2>&1 & echo rea""dy; cat >typed'

# job_control COMMAND FOLDER: starts the command in the background, and takes it through fg and Ctrl-Z.
job_control() {
	local steps=("send:$1 &\\n" expect:ready)
	rm -f shell
	for_the_shell background
	steps+=('send:fg\n' expect:--root 'send:one\n' "run:until grep -qs one $2/typed; do sleep 0.1; done")
	steps+=('send:\x1a' expect:Stopped 'expect:host> ' "run:sleep 0.5; cp $2/ticks ticks.stopped")
	for_the_shell stopped
	steps+=("run:sleep 0.5; cmp $2/ticks ticks.stopped" 'send:bg\n')
	steps+=("run:while cmp -s $2/ticks ticks.stopped; do sleep 0.1; done")
	for_the_shell resumed
	steps+=('send:fg; echo sta""tus $?\n' expect:--root 'send:two\n' "run:until grep -qs two $2/typed; do sleep 0.1; done")
	at_a_shell "${steps[@]}" 'send:\x04' 'expect:status 0' 'expect:host> '
	assert_lines "$(<"$2/typed")" one two
	assert_equal "$(uniq -c shell | xargs)" '3 background 3 stopped 3 resumed'
}

@test "do obeys the shell's job control, with a terminal and without" {
	mkdir with without
	job_control "b do -w with -- sh -c '$READER'" with
	job_control "b do -w without -- sh -c '$READER' 2>/dev/null" without
}

@test "do leaves a password to the program in its pipeline that asks for it" {
	cat >ask <<-'END'
		read -r ready
		exec </dev/tty
		stty -echo
		echo password:
		sleep 1 # so that any other reader comes first
		read -r password
		stty echo
		echo "got $password"
	END
	mkdir work
	at_a_shell "send:b do -w work -- sh -c 'echo ready; cat >typed' | sh ask\n" expect:password: 'send:secret\n' \
		'expect:got secret' 'send:public\n\x04' 'expect:host> '
	assert_equal "$(<work/typed)" public
}

@test "do ignores Ctrl-Z on a terminal whose shell could not continue it, as under su -c" {
	mkdir work
	drive --terminal expect:ready 'send:\x1a' expect:^Z 'send:typed\n' 'expect:got typed' -- \
		setsid --wait bulkhead --root "$STATE" 'do' -w work -- sh -c 'echo ready; read -r line; echo got $line' 3>&- 4>&-
}

@test "run and exec obey the shell's job control, and a detached container reads nothing" {
	bundle
	shell "$READER"
	job_control "b run --bundle $BUNDLE c1" "$ROOTFS"

	rm "$ROOTFS/typed"
	steps=("send:b run --detach --bundle $BUNDLE c1\\n" expect:ready)
	steps+=("send:setsid --wait bulkhead --root $STATE exec --detach c1 sh -c 'echo ag\"\"ain; cat >>typed'\\n" expect:again)
	for_the_shell detached
	at_a_shell "${steps[@]}" "run:test ! -s $ROOTFS/typed" 'send:b delete --force c1; echo de""leted\n' expect:deleted

	args sleep 100000
	launch c1
	job_control "b exec c1 sh -c '$READER'" "$ROOTFS"
}
