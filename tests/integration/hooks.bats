# The spec's six hooks.
load lib/helpers

# hook KIND SCRIPT [TIMEOUT]
hook() {
	spec --arg kind "$1" --arg script "$2" --argjson timeout "${3:-null}" \
		'.hooks[$kind] += [{path: "/bin/sh", args: ["sh", "-c", $script], env: ["PATH=/usr/bin:/bin"], $timeout}
			| del(.timeout | nulls)]'
}

# bats test_tags=kvm
@test "all six hooks run in order, each with the container's state" {
	local kind
	bundle
	for kind in poststop poststart createContainer createRuntime prestart; do
		hook "$kind" "cat >$ROOTFS/$kind.json; echo $kind >>$ROOTFS/order"
	done
	hook prestart "echo second prestart >>$ROOTFS/order"
	hook startContainer 'cat >/startContainer.json; echo startContainer >>/order'
	spec '.annotations.note = "kept"'

	rt create --bundle "$BUNDLE" --pid-file pid c1 </dev/null &>out
	assert_lines "$(<"$ROOTFS/order")" prestart 'second prestart' createRuntime createContainer
	rt start c1
	rt delete --force c1
	assert_lines "$(tail -n +5 "$ROOTFS/order")" startContainer poststart poststop

	cd "$ROOTFS"
	run -0 jq -r --arg bundle "$BUNDLE" 'select(.id == "c1" and .bundle == $bundle and .annotations.note == "kept") | .status' \
		{prestart,createRuntime,createContainer,startContainer,poststart,poststop}.json
	assert_lines "$output" creating creating creating created running stopped
	assert_equal "$(jq .pid {prestart,createRuntime,poststart}.json | uniq)" "$(<"$BATS_TEST_TMPDIR/pid")"
}

hook_surroundings() {
	bundle
	args true
	spec --arg out "$PWD/seen" '.hooks.prestart = [{path: "/bin/sh", env: ["A=b c"],
		args: ["chosen-name", "-c", "{ echo $0 $A $HOME; pwd; } >\($out); echo noise; echo noise >&2"]}]'
	hook poststop 'exit 1'
	hook poststop "touch $PWD/last"
	rt run --bundle "$BUNDLE" c1 2>/dev/null
	cat seen
}

@test "a hook gets its own argv[0] and environment, and its output is not the container's" {
	same_as_runc hook_surroundings
	# runc stops at the poststop hook that fails. The spec says to go on.
	[[ -e case/last ]]
}

@test "a startContainer hook that outlasts its timeout fails the container, and poststop still runs" {
	bundle
	shell 'touch /ran'
	hook poststop "touch $ROOTFS/stopped"
	hook startContainer 'exec sleep 100001' 1
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'timeout'
	[[ -e $ROOTFS/stopped && ! -e $ROOTFS/ran ]]
}

@test "a create is cancelled, hook and all, by its caller's death and by delete --force" {
	local creator ending
	bundle
	hook prestart "echo \$\$ >$PWD/hook.new; mv $PWD/hook.new $PWD/hook.pid; exec sleep 100000"
	for ending in kill delete; do
		rm -f hook.pid
		bulkhead --root "$STATE" create --bundle "$BUNDLE" c1 </dev/null &>out 3>&- 4>&- &
		creator=$!
		await test -e hook.pid
		has_status c1 creating
		if [[ $ending == kill ]]; then kill -KILL "$creator"; else rt delete --force c1; fi
		wait "$creator" && fail "the create succeeded"
		assert_nothing_left
		refute kill -0 "$(<hook.pid)"
	done
	assert_contains "$(<out)" 'create failed'
}
