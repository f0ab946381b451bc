# Checkpoint and restore through the CLI.
# shellcheck disable=SC2016

load lib/helpers
load lib/checkpoint

counter() {
	counter_bundle "$@"
	launch_counter
}

@test "a counter in memory survives ten rounds, with its open file and its tmpfs" {
	counter
	for round in {1..10}; do
		count "c$((round - 1))" "$round"
		rt checkpoint "c$((round - 1))"
		assert_equal "$(rt list --quiet)" ""
		restore "c$round"
	done
	count c10 11
	assert_equal "$(<"$ROOTFS/tmp/log")" "$(seq 11)"
	assert_equal "$(find checkpoint -not -type l -perm /077)" ""

	run -0 rt exec c10 sh -c 'hostname; grep CapEff /proc/1/status /proc/self/status | cut -f2 | uniq | wc -l; date +%s'
	assert_lines "${output%$'\n'*}" box 1
	((EPOCHSECONDS - lines[2] < 30 && lines[2] - EPOCHSECONDS < 2))
	rt kill c10 KILL
	await has_status c10 stopped
}

SERVER='
import fcntl, hashlib, os, signal, socket, struct
files = [open(name, "w") for name in ("/tmp/flock", "/tmp/posix", "/tmp/ofd")]
fcntl.flock(files[0], fcntl.LOCK_SH)
fcntl.lockf(files[1], fcntl.LOCK_EX, 30, 10)
fcntl.lockf(files[1], fcntl.LOCK_UN, 10, 20)
fcntl.fcntl(files[2], fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 5, 0, 0))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("locked", flush=True)
signal.sigwait([signal.SIGUSR1])
state = bytearray(os.urandom(1 << 20)) * 256
server = socket.create_server(("127.0.0.1", 8080))
near = socket.create_connection(("127.0.0.1", 8080))
far = server.accept()[0]
near.send(b"in flight")
print("ready", hashlib.md5(state[::4099]).hexdigest(), flush=True)
while True:
    client = server.accept()[0]
    state[0] ^= 1
    sample = bytes([state[0] ^ len(client.recv(9)) % 2]) + state[4099::4099]
    near.send(b".")
    client.sendall(b"%s %d %s\n" % (hashlib.md5(sample).hexdigest().encode(), len(state) >> 20, far.recv(99)))
    client.close()'

host_locks() {
	local name
	for name in flock ofd posix; do
		cat /proc/[0-9]*/fdinfo/* 2>/dev/null | grep -E "^lock:.*:$(stat -c %i "$ROOTFS/tmp/$name") " |
			awk '{ print $3, $5, $8, $9 }' | sort -u
	done
}

@test "a Python server with 256 MiB of state, locks and an open connection outlives a kill halfway, and answers after a restore from a pre-dump" {
	bundle python
	args python3 -c "$SERVER"
	spec '.linux.resources.memory.limit = 400 * 1048576'
	launch c1
	await_line c1.out '^locked'
	locks=$(host_locks)
	assert_lines "$locks" 'FLOCK READ 0 EOF' 'OFDLCK WRITE 5 EOF' 'OFDLCK WRITE 10 19' 'OFDLCK WRITE 30 39'
	run -1 rt checkpoint c1
	assert_contains "$output" "holds file locks: try --file-locks"
	rt kill c1 USR1
	await_line c1.out '^ready'
	digest=$(sed -n 's/^ready //p' c1.out)

	bulkhead --root "$STATE" checkpoint --tcp-established --file-locks c1 3>&- &
	await test -s checkpoint/.bulkhead-draft/criu/pages-1.img
	kill -KILL $!
	await test ! -e checkpoint/.bulkhead-draft
	assert_equal "$(ls -A checkpoint)" ""

	signal_guests STOP
	run -0 drive --terminal 'expect:MiB written' "run:kill -CONT $(vm_pids | xargs)" -- \
		bulkhead --root "$STATE" checkpoint --pre-dump --image-path early c1
	rt checkpoint --tcp-established --file-locks --image-path late --parent-path ../early c1
	(($(du -sm early | cut -f1) > 256 && $(du -sm late | cut -f1) < 32))
	run -1 restore c2 --image-path early
	assert_contains "$output" "holds a pre-dump"

	restore c2 --image-path late --tcp-established
	run -0 rt exec c2 sh -c 'echo -n x | nc 127.0.0.1 8080; cat /sys/fs/cgroup/memory.max'
	assert_lines "$output" "$digest 256 in flight." $((400 << 20))
	assert_equal "$(host_locks)" "$locks"
}

# host_memory CGROUP V2_FILE V1_FILE: prints the path of that file of the memory controller.
host_memory() {
	[[ -e /sys/fs/cgroup$1/$2 ]] && echo "/sys/fs/cgroup$1/$2" || echo "/sys/fs/cgroup/memory$1/$3"
}

@test "an image on a tmpfs is not charged to its container, and is refused if the parent cgroup has no room" {
	local cap limit usage used
	counter_bundle 'dd if=/dev/zero bs=40M count=1 | { head -c 1 >/dev/null; echo filled; sleep 100000; } &'
	spec '.linux.resources.memory.limit = 100 * 1048576 | .linux.cgroupsPath += "/child"'
	launch_counter
	await_line c0.out filled
	limit=$(host_memory "$BUNDLE_CGROUP/child" memory.max memory.limit_in_bytes)
	usage=$(host_memory "$BUNDLE_CGROUP/child" memory.current memory.usage_in_bytes)
	cap=$(<"$limit")
	rt checkpoint --leave-running --image-path /dev/shm/first c0
	assert_equal "$(<"$limit")" "$cap"
	cp -r /dev/shm/first copy
	(($(du -sm copy | cut -f1) >= 40))
	used=$(<"$usage")
	rm -r /dev/shm/first
	((used - $(<"$usage") < 30000000))

	echo "$cap" >"$(host_memory "$BUNDLE_CGROUP" memory.max memory.limit_in_bytes)"
	run -1 rt checkpoint --image-path /dev/shm/second c0
	assert_contains "$output" 'choose a folder on a disk'
	count c0 1
	rt delete --force c0
	restore c1 --image-path copy
	count c1 1
	rt delete --force c1
	find /sys/fs/cgroup{,/*}"$BUNDLE_CGROUP" -maxdepth 0 -exec rmdir {} + 2>/dev/null || true
}

@test "a checkpoint of a paused container that goes on restores several times at once" {
	counter
	count c0 1
	rt pause c0
	rt checkpoint --leave-running c0
	has_status c0 paused
	rt resume c0
	count c0 2
	for id in c1 c2 c3 c4; do
		bundle busybox "$id"
		echo 1 >"$ROOTFS/tmp/log"
		restore "$id" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid"
	done
	for id in c1 c2 c3 c4; do
		count "$id" 2
		rt exec "$id" sh -c 'cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | md5sum' >>drawn
	done
	count c1 3
	spec '.linux.cgroupsPath += "-again"'
	run -1 rt restore --detach --bundle "$BUNDLE" c5
	assert_contains "$output" 'another restored container writes to the root'
	assert_equal "$(sort -u drawn | wc -l)" 8
}

# bats test_tags=kvm
@test "a shell job is restored, at the size of the new terminal, and only under the same policy" {
	bundle
	shell 'echo ready; read -r first; echo "got $first"; read -r second; echo "$first $second on $(tty) $(stty size)"; exit 7'
	mkdir -p /etc/bulkhead/policies
	echo '{"version": 1}' >/etc/bulkhead/policies/closed.json
	spec '.process.terminal = true | .annotations["io.bulkhead.policy"] = "closed"'
	run -137 drive --console-socket console --pid-file pid expect:ready 'send:before\n' 'expect:got before' \
		"run:bulkhead --root $STATE checkpoint --shell-job c1" \
		-- bulkhead --root "$STATE" run --detach --bundle "$BUNDLE" --console-socket console --pid-file pid c1
	run -7 drive --terminal 'send:after\n' -- bulkhead --root "$STATE" restore --shell-job --bundle "$BUNDLE" c2
	assert_contains "$output" "before after on /dev/pts/0 24 80"
	spec 'del(.annotations)'
	run -1 drive --terminal -- bulkhead --root "$STATE" restore --bundle "$BUNDLE" c3
	assert_contains "$output" "was made under /etc/bulkhead/policies/closed.json"
}

signal_guests() {
	vm_pids | xargs kill "-$1"
}

# begin_stalled ARGUMENT...: starts a checkpoint that cannot end until the guest is continued.
begin_stalled() {
	signal_guests STOP
	bulkhead --root "$STATE" checkpoint "$@" 2>stalled.err 3>&- &
	await test -d checkpoint/.bulkhead-draft/criu
}

@test "an image over the limit fails its checkpoint, and one of twice the limit stops the guest" {
	counter_bundle
	spec '.linux.resources.memory.limit = 32 * 1048576'
	launch_counter
	begin_stalled c0
	truncate -s 3G checkpoint/.bulkhead-draft/criu/ballast
	signal_guests CONT
	refute wait $!
	assert_contains "$(<stalled.err)" "the image is over its limit of 2048 MiB"
	count c0 1

	begin_stalled c0
	truncate -s 5G checkpoint/.bulkhead-draft/criu/ballast
	refute wait $!
	await has_status c0 stopped
	assert_contains "$(<stalled.err)" "far more than a checkpoint may hold"
	await test ! -e checkpoint/.bulkhead-draft
	assert_equal "$(ls -A checkpoint)" ""
}

@test "as under runc, limits are the bundle's and not an update's, and rlimits are the checkpoint's" {
	bundle
	shell 'ulimit -n 77; dd if=/dev/zero of=/dev/shm/big bs=1M count=40; echo ready; exec tail -f /dev/null'
	spec '.linux.resources += {memory: {limit: (64 * 1048576)}, pids: {limit: 2}}'
	launch_counter
	rt update --pids-limit 50 c0
	rt checkpoint c0
	restore c1
	run -0 rt exec c1 grep -hE '^([0-9]|Max open files)' /sys/fs/cgroup/{memory,pids}.max /proc/1/limits
	assert_lines "$(tr -s ' ' <<<"$output")" $((64 << 20)) 2 'Max open files 77 77 files '
	assert_contains "$(rt ps c1)" "tail -f"
	rt delete --force c1

	spec '.linux.resources.memory.limit = 24 * 1048576'
	run -1 restore c2
	assert_contains "$output" "does not fit in the container's memory limit"
}

@test "restore --tcp-close ends the saved connections, and keeps the listening sockets" {
	counter 'echo served >/tmp/index.html; httpd -p 80 -h /tmp
		nc -l -p 9 -e sleep 100000 & until grep -q ":0009 .* 0A " /proc/net/tcp*; do :; done
		nc 127.0.0.1 9 -e sh -c "cat; echo closed >/tmp/state" & until grep -q ":0009 .* 01 " /proc/net/tcp*; do :; done'
	rt checkpoint --tcp-established c0
	run -1 restore c1 --tcp-close --tcp-established
	assert_contains "$output" 'give only one'
	[[ ! -e $ROOTFS/tmp/state ]]
	restore c1 --tcp-close
	await_line "$ROOTFS/tmp/state" closed
	assert_equal "$(rt exec c1 wget -qO- 127.0.0.1 </dev/null)" served
}

@test "a checkpoint that fails leaves the container running and the last image whole" {
	counter 'sleep 100000 | nc -l -p 9 & until grep -q ":0009 .* 0A " /proc/net/tcp*; do :; done
		sleep 100000 | nc 127.0.0.1 9 & until grep -q ":0009 .* 01 " /proc/net/tcp*; do :; done'
	run -1 rt checkpoint --work-path work c0
	assert_contains "$output" "criu failed: inet: Connected TCP socket, consider using --tcp-established"
	assert_contains "$(<work/dump.log)" "Connected TCP socket"
	assert_equal "$(ls -A checkpoint)" ""
	count c0 1

	mkdir small
	mount -t tmpfs -o size=64k small small
	run -1 rt checkpoint --tcp-established --image-path small c0
	left=$(ls -A small)
	umount small
	assert_contains "$output" "No space left on device"
	assert_equal "$left" ""
	count c0 2

	rt checkpoint --tcp-established --leave-running c0
	before=$(cksum checkpoint/bulkhead/manifest.json)
	begin_stalled --tcp-established c0
	kill -KILL $!
	signal_guests CONT
	await test ! -e checkpoint/.bulkhead-draft
	assert_equal "$(cksum checkpoint/bulkhead/manifest.json)" "$before"
	count c0 3

	run -1 rt checkpoint --image-path other --parent-path ../checkpoint c0
	assert_contains "$output" "not this container's latest pre-dump"
	run -1 rt checkpoint --lazy-pages c0
	assert_contains "$output" "--lazy-pages is not supported"
	rt exec --detach c0 sleep 100000 </dev/null &>/dev/null
	run -1 rt checkpoint --tcp-established c0
	assert_contains "$output" "an exec is running"
	rt delete --force c0

	rm "$ROOTFS/tmp/log"
	run -1 restore c1 --tcp-established
	assert_contains "$output" "Can't open file tmp/log on restore"
	printf x | dd of=checkpoint/bulkhead/criu/pages-1.img bs=1 seek=5000 conv=notrunc
	run -1 restore c1
	assert_contains "$output" "is damaged: pages-1.img has changed"
	run -1 restore c1 --image-path other
	assert_contains "$output" "holds no checkpoint"
	assert_equal "$(rt list --quiet)" ""
}
