# Network namespaces for a test to put its containers in.
# shellcheck shell=bash

teardown() {
	local status=0
	common_teardown || status=$?
	ip link delete out0 2>/dev/null || true
	ip link delete out1 2>/dev/null || true
	ip -all netns delete && return "$status"
}

# wire N NAME: a link into the namespace "pod", which is 10.9.N.2 there and 10.9.N.1 here.
wire() {
	ip link add "out$1" up type veth peer name "$2" netns pod
	ip address add "10.9.$1.1/24" dev "out$1"
	ip -n pod address add "10.9.$1.2/24" dev "$2"
	ip -n pod link set "$2" up
}

make_pod() {
	ip netns add pod
	ip -n pod link set lo up
	wire 0 eth0
	ip address add fd09::1/64 dev out0 nodad
	ip -n pod address add fd09::2/64 dev eth0 nodad
}

in_pod() {
	ip netns exec pod "$@"
}

join() {
	spec --arg path "$1" '.linux.namespaces |= map(select(.type != "network")) + [{type: "network", $path}]'
}
