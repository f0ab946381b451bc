# What a peer sees when a container exits, is killed, or resets a connection.

load lib/helpers
load lib/clients
load lib/network
load lib/shim

setup_file() {
	cc -O1 -static -o "$BATS_FILE_TMPDIR/one-connection" "$LIB/one-connection.c"
}

# peer NAME ARGUMENT...: runs one-connection on the host, with its output in NAME.peer.
peer() {
	"$BATS_FILE_TMPDIR/one-connection" "${@:2}" </dev/null &>"$1.peer" 3>&- 4>&- &
	await_line "$1.peer" 'listening|connected'
}

# direct|gated SCRIPT: makes a bundle of that name, from which the host is 10.9.0.1.
direct() {
	peer_bundle direct "$1"
	join /run/netns/pod
}

gated() {
	peer_bundle gated "$1"
	spec '.linux.namespaces |= map(select(.type != "network"))'
}

peer_bundle() {
	[[ -e /run/netns/pod ]] || make_pod
	[[ -d $1 ]] || bundle busybox "$1"
	cp "$BATS_FILE_TMPDIR/one-connection" "$ROOTFS/bin/"
	shell "$2"
}

# assert_got NAME TEXT: the peer's last line matches it.
assert_got() {
	await_line "$1.peer" ^got
	[[ $(tail -n 1 "$1.peer") =~ ^got\ $2$ ]] || fail "expected $2, but the peer $(tail -n 1 "$1.peer")"
}

# await_exit ID: until its program has sent what it could, and the agent has reaped it.
await_exit() {
	await_line "$1.out" ^sent
	await refute -255 rt exec "$1" true </dev/null &>/dev/null
}

# assert_delivered ID: lets the peer of that name read only once the program is gone.
assert_delivered() {
	await_exit "$1"
	has_status "$1" running
	touch "$1.go"
	assert_got "$1" "$(sed -n 's/^sent //p' "$1.out") end"
	await has_status "$1" stopped
	rt delete "$1"
}

# bats test_tags=kvm
@test "in direct mode, what a program sent before it exited arrives" {
	direct 'exec one-connection fill 10.9.0.1:7000'
	peer out drain @7000 out.go
	launch out
	assert_delivered out

	# The address comes into being only once the guest has asked for it in vain.
	python3 - >udp.peer 3>&- 4>&- <<-'END' &
		import socket, subprocess
		arp, udp = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
		arp.bind(("out0", 0x806))
		udp.bind(("", 7000))
		print("listening", flush=True)
		while arp.recv(99)[24:28] != socket.inet_aton("10.9.0.7"):
		    pass
		subprocess.run("ip address add 10.9.0.7/24 dev out0".split(), check=True)
		print("got", udp.recv(99).decode())
	END
	await_line udp.peer listening
	args one-connection udp 10.9.0.7:7000 last
	rt run --bundle "$BUNDLE" udp </dev/null
	assert_got udp last
}

@test "in gated mode, what a client, a server or a unix client sent before it exited arrives" {
	gated 'exec one-connection fill 10.9.0.1:7000'
	peer out drain @7000 out.go
	launch out
	assert_delivered out

	gated 'exec one-connection fill @7001'
	launch in
	await eval 'ss -ltn | grep -q :7001'
	peer in drain 10.9.0.1:7001 in.go
	assert_delivered in

	peer unix drain @./service.sock unix.go
	gated 'exec one-connection fill /service.sock'
	bind_mount service.sock /service.sock
	launch unix
	assert_delivered unix
}

@test "bulkhead do delivers an upload, and its gate carries a client's reset" {
	mkdir work
	cp "$BATS_FILE_TMPDIR/one-connection" work/
	peer cut drain @7001
	peer out drain @7000 out.go
	rt 'do' --workspace work --allow 127.0.0.1 -- \
		sh -c './one-connection cut 127.0.0.1:7001 50000; exec ./one-connection fill 127.0.0.1:7000' </dev/null >out.out &
	await_line out.out ^sent
	touch out.go
	wait $!
	assert_got cut '50000 reset'
	assert_got out "$(sed -n 's/^sent //p' out.out) end"
}

@test "a peer that takes nothing holds an exit only for a while, and then sees a reset" {
	local mode port=7000
	for mode in direct gated; do
		"$mode" "exec one-connection fill 10.9.0.1:$((++port))"
		peer "$mode" drain "@$port" go
		launch "$mode"
	done
	for mode in direct gated; do
		await has_status "$mode" stopped
		rt delete "$mode"
	done
	touch go
	assert_got direct '[0-9]+ reset'
	assert_got gated '[0-9]+ reset'
}

# bats test_tags=kvm,both
@test "a kill ends the wait for a peer, and the end of a VM or its gate resets idle connections" {
	direct 'exec one-connection fill 10.9.0.1:7000'
	peer slow drain @7000 go
	rt run --bundle "$BUNDLE" slow </dev/null >slow.out &
	await_exit slow
	rt kill slow KILL
	wait $! || code=$?
	assert_equal "${code-}" 137
	touch go
	assert_got slow '[0-9]+ reset'

	direct 'exec one-connection drain 10.9.0.1:7000'
	peer idle drain @7000
	launch idle
	await_line idle.out connected
	# shellcheck disable=SC2046
	kill -KILL $(vm_pids)
	assert_got idle '0 reset'

	gated 'exec one-connection drain 10.9.0.1:7000'
	peer gate drain @7000
	launch gate
	await_line gate.out connected
	kill -KILL "$(pid_of bulkhead-gate)"
	assert_got gate '0 reset'
	await_line gate.out '^got 0 reset'
}

@test "in a pod, a container waits for what it sent, and not for another's socket, open or closed" {
	export ROOTFS=$PWD/busybox POD_CGROUP=$CGROUP/$BATS_SUITE_TEST_NUMBER.
	mkdir busybox
	tar -C busybox -xf "$(fixture image_folder busybox)/rootfs.tar"
	cp "$BATS_FILE_TMPDIR/one-connection" busybox/bin/
	make_pod
	python3 -B "$BATS_TEST_DIRNAME/callers/draining.py" 3>&- 4>&-
	assert_no_shim_left
}
