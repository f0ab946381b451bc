# Unix sockets and FIFOs in a volume, between the host and containers.

load lib/helpers
load lib/clients

peer_bundle() {
	bundle python "$1"
	cp "$LIB/bin/net-peer" "$ROOTFS/bin/"
	bind_mount volume /volume
}

connect_everyone() {
	rm -f "$SCRATCH"/{streams,datagrams}.log
	mkdir -m 777 volume
	peer_bundle server
	shell 'net-peer echo /volume/log & exec net-peer serve /volume/server.sock'
	launch server
	await test -S volume/server.sock -a -S volume/log
	await eval '[[ $(grep -c listening server.out) == 2 ]]'
	chmod 666 volume/*
	net-peer send unix volume/server.sock 500000
	net-peer tell volume/log 'from the host'
	await_line server.out 'from the host'

	daemon streams net-peer serve "$PWD/volume/host.sock"
	daemon datagrams net-peer echo "$PWD/volume/host.log"
	await_line "$SCRATCH/streams.log" listening
	await_line "$SCRATCH/datagrams.log" listening
	chmod 666 volume/host.*
	peer_bundle client
	bind_mount volume/host.log /dev/log
	spec '.process.user = {uid: 7, gid: 8}'
	shell 'cd /volume; net-peer send unix server.sock 500000; net-peer send unix host.sock 9
		net-peer tell log "from a neighbour"; net-peer tell host.log "by the folder"; net-peer tell /dev/log "by name"'
	rt run --bundle "$BUNDLE" client
	await_line server.out 'from a neighbour'
	await_line "$SCRATCH/datagrams.log" 'by name'
	cat "$SCRATCH/datagrams.log"
	stop_daemon streams
	stop_daemon datagrams

	rt exec server net-peer send unix /volume/host.sock 1 2>&1 || true
	rt exec server python3 -c 'from socket import *; s = socket(AF_UNIX); s.bind("/volume/stale"); s.listen()'
	rt exec server true
	net-peer send unix volume/stale 1 2>&1 || true
	rt delete --force server
	net-peer send unix volume/server.sock 1 2>&1 || true
}

@test "sockets in a volume connect the host and two containers, in each direction, as under runc" {
	same_as_runc connect_everyone
	assert_contains "$output" $'0:0\n7:8\n7:8\nlistening\nby the folder\nby name'
}

use_fifos() {
	mkdir volume
	mkfifo volume/{in,out} named
	head -c 1000000 /dev/zero | tr '\0' x >large
	exec 7<>named
	echo 'by name' >&7
	bundle
	bind_mount volume /volume
	bind_mount named /named
	# shellcheck disable=SC2016
	shell 'cd /volume; head -n 1 /named; md5sum in; seq 100000 >out; cat in; echo again >out
		mkfifo own; echo within >own & cat own; mkfifo made; echo ready; cat made; echo done'
	launch c1 7>&-
	timeout "${AWAIT_S:-120}" cp large volume/in
	await_line c1.out ' in$'
	timeout "${AWAIT_S:-120}" sh -c 'md5sum volume/out; echo second >volume/in; cat volume/out'
	await_line c1.out ready
	timeout "${AWAIT_S:-120}" sh -c 'echo "into a new one" >volume/made'
	await_line c1.out 'done'
	exec 7>&-
	cat c1.out c1.err
}

# bats test_tags=kvm
@test "FIFOs carry bytes and their end in each direction, as under runc" {
	same_as_runc use_fifos
}

@test "under a policy, only a socket or a FIFO that is mounted by name leads to the host" {
	mkdir -p volume /etc/bulkhead/policies
	echo '{"version": 1}' >/etc/bulkhead/policies/closed.json
	daemon host net-peer serve "$PWD/volume/host.sock"
	await_line "$SCRATCH/host.log" listening
	mkfifo volume/fifo
	exec 7<>volume/fifo
	echo secret >&7
	peer_bundle c1
	bind_mount volume/host.sock /named.sock
	spec '.annotations["io.bulkhead.policy"] = "closed"'
	shell 'net-peer send unix /named.sock 1; net-peer send unix /volume/host.sock 1; timeout 2 cat /volume/fifo
		net-peer serve /volume/own.sock'
	launch c1 7>&-
	await_line c1.out listening
	run -1 net-peer send unix volume/own.sock 1
	assert_equal "$output" 'Connection refused'
	assert_lines "$(<c1.out)" 0:0 listening
	assert_contains "$(<c1.err)" 'Connection refused'
	exec 7>&-
	stop_daemon host
}
