# A container in a network namespace that others live in, as with --network host.

load lib/helpers
load lib/clients
load lib/network

setup() {
	common_setup
	make_pod
	ip -n pod route add default via 10.9.0.1
	rm -f "$SCRATCH"/{neighbour,near,far}.log
	daemon neighbour ip netns exec pod net-peer serve 7001
	daemon near ip netns exec pod net-peer echo 7002
	daemon far net-peer echo 7003
	await_line "$SCRATCH/neighbour.log" listening
	await_line "$SCRATCH/near.log" listening
	await_line "$SCRATCH/far.log" listening
}

stop_peers() {
	stop_daemon neighbour
	stop_daemon near
	stop_daemon far
}

look_around() {
	bundle
	join /run/netns/pod
	# shellcheck disable=SC2016
	shell 'ip -o address show scope global | cut -d " " -f 2-7 | sort; ip route; cat /sys/class/net/eth0/address
		for peer in 10.9.0.1 fd09::1 10.9.0.2 127.0.0.1; do ping -c 1 -W 20 $peer | grep -c "bytes from"; done'
	rt run --bundle "$BUNDLE" c1
}

# bats test_tags=kvm
@test "programs find the interfaces and routes, and ping is answered, as under runc" {
	same_as_runc look_around
	assert_contains "$output" 'default via 10.9.0.1'
	assert_equal "$(tail -4 <<<"$output" | xargs)" '1 1 1 1'
	stop_peers
}

use_ports() {
	bundle python
	join /run/netns/pod
	cp "$BATS_TEST_DIRNAME/network/ports.py" "$ROOTFS/"
	spec '.process.rlimits = [{type: "RLIMIT_NOFILE", soft: 4096, hard: 4096}]'
	args python3 -u /ports.py
	launch c1
	await_line c1.out 'serving|Error'
	cat c1.out c1.err
	# No waiting: the ports were open when listen returned.
	curl -fsS http://10.9.0.2:11199/
	net-peer ask 10.9.0.2 8002 100
	in_pod net-peer ask 127.0.0.1 8002 9000
}

@test "datagrams travel both ways, a taken port is refused, and a thousand ports open, as under runc" {
	same_as_runc use_ports
	assert_contains "$output" 'taken EADDRINUSE EADDRINUSE'
	stop_peers
}
