# Direct and gated mode, with namespaces that the tests make.

load lib/helpers
load lib/clients
load lib/network

setup_file() {
	daemon peer net-peer serve 7000
	await_line "$SCRATCH/peer.log" listening
}

# A container that runs `net-peer serve 8000`.
server_bundle() {
	bundle python
	cp "$LIB/bin/net-peer" "$ROOTFS/bin/"
	args net-peer serve 8000
}

# What a sandbox changes in a namespace while it runs.
pod_state() {
	ip -n pod -brief link | cut -d ' ' -f 1
	tc -n pod qdisc
	in_pod cat /proc/sys/net/ipv4/ip_local_port_range
}

guest_links() {
	[[ $(rt exec c1 ls /sys/class/net | xargs) == "$*" ]]
}

describe_network() {
	bundle
	join /run/netns/pod
	spec '.linux.sysctl["net.ipv4.conf.eth0.arp_announce"] = "2" |
		.linux.sysctl["net/ipv4/ip_local_reserved_ports"] = "4321"'
	shell 'cd /sys/class/net; grep . */address eth*/mtu; cd /proc/sys/net/ipv4/conf
		grep -ow 4321 ../ip_local_reserved_ports
		grep . eth1/arp_ignore eth0/arp_announce; ip -o address | cut -d " " -f 2-7 | sort
		ip route | sort; ip route show table 7; ip rule; ip -6 route | sort; grep 10.9.0.77 /proc/net/arp'
	rt run --bundle "$BUNDLE" c1
}

@test "a guest has the namespace's interfaces, addresses, routes, rules and settings" {
	ip netns add pod
	ip -n pod link set lo up
	wire 1 eth1 # first, so that the guest's kernel gives its NIC the other's name
	wire 0 eth0
	ip -n pod -batch - <<-END
		link set eth1 mtu 1300
		address add 10.9.0.3/24 dev eth0
		address add 192.0.2.9/32 dev lo
		address add fd09::2/64 dev eth0 nodad
		route delete 10.9.1.0/24
		route add 10.9.1.1 dev eth1
		route add 10.9.1.0/24 via 10.9.1.1
		route add default via 10.9.0.1 metric 5
		route add default via 10.9.1.1 metric 6
		route add default via fd09::1
		route add blackhole 198.51.100.0/24
		route add 203.0.113.0/24 via 10.8.0.1 dev eth1 onlink table 7
		route add 203.0.114.0/24 nexthop via 10.9.0.1 nexthop via 10.9.1.1
		rule add from 10.9.1.2 table 7 priority 70
		neighbour add 10.9.0.77 lladdr 02:00:00:00:00:77 dev eth0
	END
	in_pod sh -c 'echo 1 >/proc/sys/net/ipv4/conf/eth1/arp_ignore'
	# bulkhead goes first: runc writes the spec's sysctl into the namespace itself.
	RUNTIME=bulkhead describe_network >ours
	RUNTIME=runc describe_network >theirs
	diff -u theirs ours
	assert_contains "$(<ours)" '10.9.1.0/24 via 10.9.1.1'
}

@test "direct mode carries traffic, follows the namespace, and leaves it as it was" {
	make_pod
	before=$(pod_state)
	server_bundle
	join /run/netns/pod
	launch c1
	await_line c1.out listening

	assert_equal "$(net-peer send 10.9.0.2 8000 3000000)" 10.9.0.1
	assert_equal "$(net-peer send fd09::2 8000 300000)" fd09::1
	# Programs on the host side of the namespace reach out, and reach the guest's loopback.
	assert_equal "$(in_pod net-peer send 10.9.0.1 7000 100)" 10.9.0.2
	assert_equal "$(in_pod net-peer send fd09::1 7000 100)" fd09::2
	assert_equal "$(in_pod net-peer send 127.0.0.1 8000 300000)" 127.0.0.1
	run -1 in_pod net-peer send 127.0.0.1 8001 1

	ip -n pod address delete fd09::2/64 dev eth0
	assert_lacks "$(rt exec c1 ip address)" fd09::2

	rt delete --force c1
	assert_equal "$(pod_state)" "$before"
}

@test "delete mends a namespace whose supervisor was killed" {
	make_pod
	in_pod sh -c 'echo 20000 30000 >/proc/sys/net/ipv4/ip_local_port_range'
	before=$(pod_state)
	bundle
	join /run/netns/pod
	launch c1
	assert_contains "$(pod_state)" ingress
	# shellcheck disable=SC2046
	kill -KILL $(our_processes | cut -d ' ' -f 1)
	await has_status c1 stopped
	rt delete c1
	await eval '[[ $(pod_state) == "$before" ]]'
}

@test "an interface that cannot enter a VM is refused by name" {
	make_pod
	ip -n pod tuntap add tun7 mode tun
	ip -n pod link set tun7 up
	before=$(pod_state)
	bundle
	join /run/netns/pod
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'interface tun7: only Ethernet interfaces'
	await eval '[[ $(pod_state) == "$before" ]]'

	# One that comes later is named once. An exec waits until each change has been followed.
	ip -n pod link set tun7 down
	rt --log "$PWD/log" run --detach --bundle "$BUNDLE" c1 </dev/null &>out
	for change in 'link set tun7 up' 'address add 10.9.7.1/24 dev tun7'; do
		# shellcheck disable=SC2086
		ip -n pod $change
		rt exec c1 true </dev/null
	done
	assert_equal "$(grep -c 'tun7 stays outside' log)" 1
}

@test "a change that the guest could not take is tried again, and no exec starts without it" {
	make_pod
	bundle
	join /run/netns/pod
	add_capabilities CAP_NET_ADMIN
	shell 'trap "ip link set eth0 up" USR1; ip link set eth0 down; echo ready
		until ip route | grep 192.0.2.0; do sleep .1; done; exec sleep 9999'
	launch c1
	await_line c1.out ready
	ip -n pod route add 192.0.2.0/24 via 10.9.0.1
	refute -255 rt exec c1 true </dev/null 2>error
	assert_contains "$(<error)" 'copy an IPv4 route'
	rt kill c1 USR1
	await_line c1.out 192.0.2.0
	rt exec c1 true </dev/null
}

@test "a namespace that others live in is shared through the gate, undisturbed" {
	make_pod
	daemon neighbour ip netns exec pod net-peer serve 7001
	daemon dns ip netns exec pod net-peer dns 127.0.0.53 peer.test=10.9.0.1
	await_line "$SCRATCH/neighbour.log" listening
	await_line "$SCRATCH/dns.log" listening
	before=$(pod_state)
	server_bundle
	echo 'nameserver 127.0.0.53' >"$ROOTFS/etc/resolv.conf"
	join /run/netns/pod
	launch c1
	await_line c1.out listening

	assert_equal "$(pod_state)" "$before"
	assert_equal "$(net-peer send 10.9.0.2 7001 100)" 10.9.0.1
	# The server in the guest sees who really connects.
	assert_equal "$(await net-peer send 10.9.0.2 8000 1000000)" 10.9.0.1
	assert_equal "$(net-peer send fd09::2 8000 100)" fd09::1
	run -0 rt exec c1 python3 -u -c '
import runpy, socket
send = runpy.run_path("/bin/net-peer")["send"]
send("peer.test", 7000, 1000000)
send("fd09::1", 7000, 1)
send("127.0.0.1", 7001, 1)
send("10.9.0.2", 8000, 1)
for address in ("127.0.0.1", 1), ("10.9.0.1", 8000), ("203.0.113.1", 1):
    print(socket.socket().connect_ex(address))'
	# Then ECONNREFUSED twice, though the guest itself listens on 8000, and ENETUNREACH.
	assert_lines "$output" 10.9.0.2 fd09::2 127.0.0.1 10.9.0.2 111 111 101

	gate=$(pgrep -x bulkhead-gate)
	assert_equal "$(ls -A "/proc/$gate/root/")" ''
	assert_lacks " $(ps -o uid= -p "$gate") " ' 0 '
	assert_equal "$(awk '/^(CapEff|NoNewPrivs|Seccomp):/ { print $2 }' "/proc/$gate/status" | xargs)" \
		'0000000000000000 1 2'

	# A port is given back as soon as its listener closes.
	rt exec c1 sh -c 'nc -l -p 8001 </dev/null >/dev/null 2>&1 &'
	await eval 'in_pod ss -ltn | grep -q :8001'
	rt exec c1 killall nc
	await eval '! in_pod ss -ltn | grep -q :8001'
	stop_daemon neighbour
	stop_daemon dns
}

@test "a unix socket that is mounted by name leads to the host's, with its mode and the client's user" {
	daemon unix net-peer serve "$PWD/service.sock"
	await_line "$SCRATCH/unix.log" listening
	chown 5:6 service.sock
	chmod 666 service.sock
	server_bundle
	bind_mount service.sock /run/service.sock
	# The agent's own request for the first socket, but for its key. The mode would mean nothing if it worked.
	cat >"$ROOTFS/ask.py" <<-'END'
		import socket, struct
		relay = socket.socket(socket.AF_VSOCK)
		relay.settimeout(20)
		relay.connect((socket.VMADDR_CID_HOST, 1030))
		relay.send(struct.pack("III48x", 3, 1, 0))
		print(relay.recv(1))
	END
	spec '.process.user = {uid: 7, gid: 8}'
	shell 'stat -c "%a %u:%g %F" /run/service.sock; net-peer send unix /run/service.sock 500000; python3 /ask.py'
	run -0 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" '666 5:6 socket' 7:8 "b''"
	stop_daemon unix
}

# bats test_tags=kvm,both
@test "a NIC comes, goes and comes again, and a second sandbox shares it through the gate" {
	make_pod
	bundle
	join /run/netns/pod
	head -c 1000000 /dev/urandom >"$ROOTFS/large"
	shell 'httpd -h /; echo ready; exec sleep 9999'
	launch c1
	await_line c1.out ready
	curl -fsS http://10.9.0.2/large | cmp - "$ROOTFS/large"
	for _ in 1 2; do
		wire 1 eth1
		guest_links eth0 eth1 lo
		curl -fsS http://10.9.1.2/large | cmp - "$ROOTFS/large"
		ip link delete out1
	done
	guest_links eth0 lo

	expected=$(md5sum <"$ROOTFS/large")
	bundle busybox second
	join /run/netns/pod
	shell 'wget -qO- http://127.0.0.1/large | md5sum'
	run -0 rt run --bundle "$BUNDLE" c2
	assert_equal "$output" "$expected"
}

# redirect_with IPTABLES: as a mesh's CNI plugin does, before the container starts and while it runs.
redirect_with() {
	make_pod
	in_pod "$1" -t nat -A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 15001
	bundle
	join /run/netns/pod
	shell 'echo sidecar >/tmp/index.html; httpd -p 15001 -h /tmp; echo ready; exec sleep 9999'
	launch c1
	await_line c1.out ready
	curl -fsS http://10.9.0.2/
	in_pod "$1" -t nat -N MESH
	in_pod "$1" -t nat -A MESH -m owner --uid-owner 1337 -j RETURN
	in_pod "$1" -t nat -A MESH -p tcp -m multiport --dports 81,82 -j REDIRECT --to-ports 15001
	in_pod "$1" -t nat -A OUTPUT -j MESH
	rt exec c1 wget -qO- http://10.9.0.1:81/
	try rt exec --user 1337 c1 wget -qO- http://10.9.0.1:81/
	in_pod "$1" -t nat -F OUTPUT
	try rt exec c1 wget -qO- http://10.9.0.1:81/
	rt delete --force c1
	ip link delete out0
	ip netns delete pod
}

@test "the namespace's netfilter rules apply, of nftables and of the legacy iptables, as under runc" {
	mount_clients
	same_as_runc redirect_with iptables-nft
	assert_contains "$output" $'sidecar\nsidecar\n'
	same_as_runc redirect_with iptables-legacy
}

hear_multicast() {
	ip link add out0 up type veth peer name out1
	ip link set out1 up
	ip address add 10.9.0.1/24 dev out0
	ip netns add pod
	ip link add link out1 name eth0 netns pod up type macvlan mode bridge
	ip -n pod address add 10.9.0.2/24 dev eth0
	bundle python
	join /run/netns/pod
	args python3 -uc 'from socket import *
server = socket(type=SOCK_DGRAM)
server.bind(("", 5353))
server.setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton("239.1.2.3") + inet_aton("10.9.0.2"))
print("joined")
print(server.recv(99).decode())'
	launch c1
	await_line c1.out joined
	ip route add 239.1.2.3 dev out0
	net-peer tell 239.1.2.3 5353 heard
	await has_status c1 stopped
	cat c1.out
	rt delete c1
	ip link delete out0
	ip netns delete pod
}

@test "multicast arrives on macvlan, as under runc" {
	same_as_runc hear_multicast
	assert_lines "$output" joined heard
}
