# Terminals: in the foreground, and through a console socket.
load lib/helpers

setup() {
	common_setup
	bundle
	spec '.process += {terminal: true, args: ["sh"], env: (.process.env + ["PS1=ready> "])}'
	runtime=(bulkhead --root "$STATE")
	detach=(--console-socket "$PWD/console" --pid-file "$PWD/pid")
}

# Waits in the container for the new size, since a resize and the input after it take different ways.
await_size() {
	printf %s "send:until [ \"\$(stty size)\" = '$1' ]; do sleep 0.1; done; echo re''sized\\n"
}

# bats test_tags=kvm
@test "run on a terminal carries its size, resizes, Ctrl-C and the exit status" {
	run -5 drive --terminal 'expect:ready> ' \
		'send:tty; stty size\n' 'expect:/dev/pts/0\r\n24 80\r\n' \
		resize:50x132 "$(await_size '50 132')" expect:resized \
		'send:sh -c "echo sle""eping; exec sleep 1000"\n' expect:sleeping 'send:\x03' 'expect:ready> ' \
		'send:echo status $?; exit 5\n' 'expect:status 130' \
		-- "${runtime[@]}" run --bundle "$BUNDLE" c1
}

@test "every byte value crosses a raw terminal unchanged, and the caller's modes are restored" {
	local bytes
	bytes=$(printf '\\x%02x' {0..255})
	shell 'stty raw -echo; echo ready; head -c 256 >/typed; cat /typed'
	drive --terminal 'expect:ready\n' "send:$bytes" "expect:$bytes" -- \
		sh -c 'stty -g >before; "$@"; stty -g >after' - "${runtime[@]}" run --bundle "$BUNDLE" c1 >/dev/null
	cmp "$ROOTFS/typed" <(printf %b "$bytes")
	cmp before after
}

@test "create sends a terminal to the console socket, and holds none of the caller's pipes" {
	run -6 drive "${detach[@]}" resize:30x100 "run:${runtime[*]} start c1" 'expect:ready> ' \
		"$(await_size '30 100')" expect:resized \
		'send:seq 20000; exit 6\n' 'expect:\r\n19999\r\n20000\r\n' \
		-- "${runtime[@]}" create --bundle "$BUNDLE" "${detach[@]}" c1
}

@test "exec gets a terminal of its own, whose hangup ends that process alone" {
	spec '.process += {terminal: false, args: ["sleep", "100000"]}'
	launch c1
	run -4 drive --terminal 'expect:ready> ' 'send:stty size; exit 4\n' 'expect:24 80' \
		-- "${runtime[@]}" exec --tty c1 sh
	run -0 drive "${detach[@]}" 'expect:7 /dev/pts/' \
		-- "${runtime[@]}" exec --tty --detach --user 7 "${detach[@]}" c1 sh -c 'stat -c "%u %n" "$(tty)"'
	run -129 drive "${detach[@]}" expect:waiting hangup \
		-- "${runtime[@]}" exec --tty --detach "${detach[@]}" c1 sh -c 'echo waiting; exec sleep 1000'
	has_status c1 running
}
