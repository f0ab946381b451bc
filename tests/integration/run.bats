# A bundle runs in a guest: its files, its stdio, its status, and what happens when the guest fails.
load lib/helpers

# Runs a script in the background until it prints "ready". $runner is the pid of `run`.
run_until_ready() {
	shell "$1"
	rt run --bundle "$BUNDLE" c1 </dev/null >out 2>err &
	runner=$!
	await_line out '^ready$'
}

await_runner() {
	await is_gone "$runner"
	status=0
	wait "$runner" || status=$?
}

# bats test_tags=kvm,both
@test "a busybox bundle runs under its own kernel, and its writes reach the host" {
	bundle
	shell 'cat /proc/sys/kernel/random/boot_id; echo kept >/note; echo complaint >&2; exit 42'
	run -42 --separate-stderr rt run --bundle "$BUNDLE" c1
	[[ $output =~ ^[0-9a-f-]{36}$ && $output != "$(host_boot_id)" ]]
	assert_equal "$stderr" complaint
	assert_equal "$(<"$ROOTFS/note")" kept

	local first=$output
	run -42 --separate-stderr rt run --bundle "$BUNDLE" c1
	refute assert_equal "$output" "$first"
}

# bats test_tags=kvm
@test "a Debian python3 bundle runs under its own kernel, and its writes reach the host" {
	bundle python
	args python3 -c 'import json
json.dump({"boot": open("/proc/sys/kernel/random/boot_id").read().strip()}, open("/out.json", "w"))
print(sum(range(1000)))'
	run -0 rt run --bundle "$BUNDLE" c1
	assert_equal "$output" 499500
	jq -e --arg host "$(host_boot_id)" '.boot | length == 36 and . != $host' "$ROOTFS/out.json"
}

# bats test_tags=kvm,both
@test "8 MiB cross stdin and stdout intact and end in EOF, though the reader is slow" {
	set -o pipefail
	bundle
	shell 'touch /started; cat; echo ended >&2'
	head -c 8M /dev/urandom >sent
	# The reader holds back until every buffer on the way has had time to fill.
	rt run --bundle "$BUNDLE" c1 < <(cat sent) 2>err | {
		await test -e "$ROOTFS/started"
		sleep 1
		dd bs=4096 of=received status=none
	}
	cmp sent received
	assert_equal "$(<err)" ended
}

# bats test_tags=kvm
@test "all output arrives when the process exits at once, and stderr stays apart" {
	set -o pipefail
	bundle
	head -c 8M /dev/urandom >"$ROOTFS/data"
	shell 'head -c 100000 /data >&2; exec cat /data'
	rt run --bundle "$BUNDLE" c1 2>err | cat >out
	cmp "$ROOTFS/data" out
	cmp <(head -c 100000 out) err

	# This fits in the buffers, so the process is gone before the first byte is read.
	shell 'head -c 100000 /data; touch /done'
	rt run --bundle "$BUNDLE" c1 | {
		await test -e "$ROOTFS/done"
		sleep 1
		cat >out
	}
	cmp err out
}

# bats test_tags=kvm
@test "the exit status is exact, and 128+N after signal N" {
	bundle
	run_until_ready 'echo ready; exec sleep 100000'
	for status in 0 1 126 137 255; do
		run "-$status" rt exec c1 sh -c "exit $status"
		assert_equal "$output" ''
	done
	run -139 rt exec c1 sh -c 'kill -SEGV $$'
	rt kill c1 KILL
	await_runner
	assert_equal "$status:$(<err)" 137:
}

@test "run passes signals on to the container" {
	bundle
	shell 'trap "echo usr1" USR1; trap "exit 7" TERM; echo ready; while :; do sleep 1000 & wait; done'
	bulkhead --root "$STATE" run --bundle "$BUNDLE" c1 </dev/null >out 2>err 3>&- &
	runner=$!
	await_line out ready
	kill -USR1 "$runner"
	await_line out usr1
	kill -TERM "$runner"
	await_runner
	assert_equal "$status" 7
}

@test "a run that is ended before its program starts leaves nothing" {
	bundle
	spec --arg script "echo held >$PWD/hook; until [ -e $PWD/go ]; do sleep 0.1; done" \
		'.hooks.prestart = [{path: "/bin/sh", args: ["sh", "-c", $script]}]'
	bulkhead --root "$STATE" run --bundle "$BUNDLE" c1 </dev/null >out 2>err 3>&- &
	runner=$!
	await_line hook held
	kill -TERM "$runner"
	await_runner
	touch go
	await nothing_is_left
}

@test "kill ends a stand-in whose last words nobody reads" {
	local reader
	bundle
	shell 'touch /ready; exec yes >&2'
	mkfifo unread
	exec {reader}<>unread
	rt run --detach --bundle "$BUNDLE" c1 </dev/null >/dev/null 2>unread
	await test -e "$ROOTFS/ready"
	await eval '! dd if=/dev/zero of=unread bs=4096 count=1 oflag=nonblock status=none'
	kill -KILL "$(pid_of bulkhead-vm)"
	rt kill c1 KILL
	await has_status c1 stopped
	exec {reader}<&-
}

# bats test_tags=kvm
@test "a missing program fails create in runc's words, and leaves nothing" {
	bundle
	args no-such-program
	run -1 rt create --bundle "$BUNDLE" --pid-file pid c1
	assert_contains "$output" 'no-such-program'
	assert_contains "$output" 'executable file not found in $PATH'
	[[ ! -e pid ]]
	assert_nothing_left
}

# bats test_tags=kvm,both
@test "a killed VM ends the container with a failure and a message" {
	bundle
	run_until_ready 'echo ready; exec sleep 100000'
	kill -KILL "$(vm_pids | tail -n 1)"
	await_runner
	assert_equal "$status" 255
	assert_contains "$(<err)" 'bulkhead: '
}

# bats test_tags=kvm,both
@test "a guest panic ends the container with a failure and the end of the kernel's log" {
	bundle
	shell "[ \$(cat /proc/sys/kernel/random/boot_id) != $(host_boot_id) ] && echo c >/proc/sysrq-trigger"
	run -255 --separate-stderr rt run --bundle "$BUNDLE" c1
	assert_contains "$stderr" 'Kernel panic'
	assert_equal "$output" ''
}

# bats test_tags=kvm,both
@test "a guest that does not boot times out with a message" {
	bundle
	mkdir guest
	ln -s "$BULKHEAD_PREFIX"/lib/bulkhead/guest/{vmlinux,extras} guest/
	printf '#!/bin/sh\nexec /bin/sleep 100000\n' >"$ROOTFS/init"
	chmod +x "$ROOTFS/init"
	(cd "$ROOTFS" && printf '%s\n' init bin bin/{busybox,sh,sleep} | cpio -o -H newc --quiet) >guest/initramfs
	settings --arg guest "$PWD/guest" '.guest_image = $guest | .boot_timeout_s = 2'
	run -1 rt create --bundle "$BUNDLE" c1
	assert_contains "$output" 'did not boot'
}

@test "a missing guest image is not reported as a missing program" {
	bundle
	settings '.guest_image = "/no/such/image"'
	run -1 rt create --bundle "$BUNDLE" c1
	assert_contains "$output" /no/such/image
	assert_lacks "$output" 'no such file or directory'
}

# bats test_tags=kvm,both
@test "delete leaves no process, mount, cgroup or file" {
	host_state() {
		cat /proc/self/mountinfo
		ip -brief link
		find /run /dev/shm "$STATE" "$BUNDLE" -not -path '/run/lab/*' -not -name '.*' | sort
	}
	bundle
	mkdir "$STATE" volume "$ROOTFS/volume"
	bind_mount volume /volume
	host_state >before
	launch c1
	[[ -n $(vm_pids) ]]
	rt delete --force c1
	assert_equal "$(leftovers)" ''
	host_state | diff before -
}

@test "output that cannot be written is a failure, with its cause" {
	bundle
	shell 'echo lost'
	status=0
	rt run --bundle "$BUNDLE" c1 </dev/null >/dev/full 2>err || status=$?
	assert_equal "$status" 1
	assert_contains "$(<err)" 'No space left on device'
}

@test "masks and read-only paths in a volume hold for a container that unmounts them" {
	bundle
	mkdir -p volume/{fixed,keys}
	echo secret | tee volume/.env volume/token >volume/keys/a
	bind_mount volume /v
	bind_mount /dev/null /v/.env
	add_capabilities CAP_SYS_ADMIN
	spec '.linux.readonlyPaths += ["/v/fixed"] | .linux.maskedPaths += ["/v/keys", "/v/token"]'
	shell 'for name in .env token keys fixed; do umount /v/$name && echo unmounted; done
		cat /v/.env /v/token; ls /v/keys; touch /v/fixed/new 2>/dev/null; touch /v/free'
	run -0 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" unmounted unmounted unmounted unmounted
	test ! -e volume/fixed/new -a -e volume/free
}
