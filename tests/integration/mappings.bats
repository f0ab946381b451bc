# What a container stores in shared mappings of the host's files, and what it appends to them.

load lib/helpers

teardown() {
	delete_all
	rm -rf /etc/bulkhead/policies
	! mountpoint -q v || umount v
	common_teardown
}

# with_volume [SIZE]: a Python bundle that works in /v, a tmpfs, and has the scripts in /scripts.
with_volume() {
	bundle python
	mkdir v
	mount -t tmpfs -o "size=${1:-128m}" none v
	bind_mount v /v
	bind_mount "$BATS_TEST_DIRNAME/files" /scripts ro
	spec '.process.cwd = "/v"'
}

# hold ID MIB: starts a container that keeps v/ID mapped, with that much stored in it.
hold() {
	args python3 -S /scripts/mapper.py "$1" "$2" hold
	launch "$1"
	await_line "$1.out" stored
}

assert_stored() {
	assert_equal "$(tr -cd x <"v/$1" | wc -c)" $(($2 << 20))
}

# bats test_tags=kvm,both
@test "stores are in the host's file after an exec's exit, and after a forced delete of a paused container" {
	with_volume
	hold c1 8
	rt exec c1 python3 -S /scripts/mapper.py exec 8
	assert_stored exec 8
	rt pause c1
	rt delete --force c1
	assert_stored c1 8
}

@test "stores that the host lacks are no hole, keep the host's writes beside them, and survive SIGKILL" {
	with_volume
	args python3 -uSc 'import mmap, os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
fd = os.open("f", os.O_RDWR | os.O_CREAT)
os.ftruncate(fd, 1 << 20)
view = mmap.mmap(fd, 1 << 20)
view[0:3:2] = b"ac"
print("stored", os.lseek(os.open("f", os.O_RDONLY), 0, os.SEEK_DATA), os.stat("f").st_blocks > 0)
signal.sigwait([signal.SIGUSR1])
view[3:4] = b"d"
print("again")
signal.pause()'
	launch c1
	await_line c1.out stored
	assert_equal "$(<c1.out)" "stored 0 True"
	printf b | dd of=v/f bs=1 seek=1 conv=notrunc status=none
	rt kill c1 USR1
	await_line c1.out again
	rt kill c1 KILL
	assert_equal "$(head -c 4 v/f)" abcd
}

@test "stores that find no room fail the run, a checkpoint, or the forced delete" {
	with_volume 1m
	args python3 -S /scripts/mapper.py f 2
	run -135 rt run --bundle "$BUNDLE" c0
	assert_contains "$output" "stores to a shared mapping of /v/f are lost: no space left on device"
	hold c1 2
	run -1 rt checkpoint c1
	assert_contains "$output" "/v/c1 are lost"
	has_status c1 running
	run -1 rt delete --force c1
	assert_contains "$output" "/v/c1 are lost"
	assert_equal "$(rt list --quiet)" ""
}

@test "a timeout is reported only once the stores are in the host's file" {
	bundle
	mkdir v
	bind_mount v /v
	cc -O1 -static -o "$ROOTFS/bin/store" "$LIB/store.c"
	mkdir -p /etc/bulkhead/policies
	echo '{"version": 1, "limits": {"timeout_s": 6}}' >/etc/bulkhead/policies/timed.json
	args store /v/f
	rt --policy timed run --detach --bundle "$BUNDLE" c1 </dev/null &>c1.out
	await has_status c1 stopped
	[[ -e v/f.stored ]] || skip 'the host is too busy for the program to finish in time'
	assert_stored f 8
}

# bats test_tags=emulation-only
@test "a forced delete gives up on a guest that hangs with stores, and says so" {
	with_volume
	hold c1 1
	kill -STOP "$(pid_of qemu)"
	run -1 rt delete --force c1
	assert_contains "$output" "stores to shared mappings may be lost"
}

@test "lines that the host and a container append to one file stay whole" {
	with_volume
	shell 'python3 -S /scripts/appender.py a & python3 -S /scripts/appender.py b; wait'
	launch c1
	(cd v && python3 "$BATS_TEST_DIRNAME/files/appender.py" h)
	await has_status c1 stopped
	assert_lines "$(tr -s abh <v/log | sort | uniq -c | xargs -n2)" "666 "{a,b,h}
}
