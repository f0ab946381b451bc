# Pausing, snapshotting and forking named sandboxes. long/snapshots.bats has the long versions.

load lib/helpers
load lib/clients
load lib/sandbox
load lib/snapshots

setup_file() {
	pull_fixture busybox
}

teardown() {
	remove_sandboxes
	remove_snapshots
	common_teardown
	assert_equal "$(find "$DATA"/{drafts,sandboxes} -mindepth 1)" ''
}

# flip_byte FILE: a second call undoes the first.
flip_byte() {
	python3 -c 'import sys
with open(sys.argv[1], "r+b") as file:
    byte = file.read(5000)[-1]
    file.seek(4999)
    file.write(bytes([byte ^ 1]))' "$1"
}

# bats test_tags=kvm
@test "a paused sandbox has no process, refuses damage, and goes on where it was" {
	local file client
	sandbox create box --image busybox --publish 18080:80
	start_worker box
	inside box 'echo served >/dev/shm/index.html; httpd -h /dev/shm; mkfifo /dev/shm/go'
	sandbox exec box --tty -- sh -c 'echo before; read -r word </dev/shm/go; tty; echo $word; exit 7' \
		</dev/null &>cut-off &
	client=$!
	await_line cut-off before
	sandbox pause box
	refute -125 wait "$client"
	assert_contains "$(<cut-off)" 'bulkhead sandbox attach'
	is_in_state box paused
	no_process_is_left

	for file in "$(machine_file sandboxes/box)" "$(newest_layer sandboxes/box)"; do
		flip_byte "$file"
		run -1 sandbox resume box
		assert_contains "$output" damaged
		assert_contains "$output" 'run it from its disk'
		flip_byte "$file"
	done

	assert_equal "$(inside box "echo after >/dev/shm/go; echo \$((\$(date +%s) >= $EPOCHSECONDS))")" 1
	worker_is_sound box
	assert_equal "$(curl -sS http://127.0.0.1:18080/)" served
	run -7 sandbox attach box </dev/null
	assert_lines "${output//$'\r'/}" /dev/pts/0 after
	run -125 sandbox attach box
}

# bats test_tags=kvm
@test "forks and copies of a snapshot go on from one instant, each on its own" {
	local name on_kvm own='echo $(hostname) >>/mine; hostname -i >/dev/null; head -c 16 /dev/urandom | md5sum'
	sandbox create parent --image busybox --memory 384m
	start_worker parent
	sandbox fork parent child
	sandbox snapshot child snap
	on_kvm=$(jq -r 'select(.engine == "kvm") | 1' "$DATA"/sandboxes/child/run-*/sandbox.json)
	[[ -z $on_kvm ]] || (($(stat -c %s "$(newest_layer images/snap)") < 20 << 20))
	inside parent "$own" >drawn
	worker_is_sound parent
	sandbox remove parent
	run -1 sandbox create copy --image snap --memory 32m
	assert_contains "$output" '--disk-only'
	sandbox create copy --image snap --memory 512m
	[[ -z $on_kvm ]] || await test -s "$DATA"/images/snap/working-set-*
	sandbox create second --image snap --memory 512m
	rt image remove snap
	for name in child copy second; do
		inside "$name" "$own" >>drawn
		worker_is_sound "$name"
		assert_equal "$(inside "$name" 'cat /mine; grep -c " $(hostname)$" /etc/hosts')" "$name"$'\n1'
	done
	assert_equal "$(sort -u drawn | wc -l)" 4
	assert_equal "$(inside copy 'cat /sys/fs/cgroup/memory.max')" $((512 << 20))
}

# feed NAME SCRIPT: gives a command a line of input and no end, and waits until it says "ready".
feed() {
	mkfifo "$1"
	exec {feeder}<>"$1"
	echo part >&"$feeder"
	"$RUNTIME" sandbox exec box -- sh -c "$2" <"$1" &>"$1.said" 3>&- 4>&- &
	await_line "$1.said" ready
}

@test "input or output that a pause, a fork or a killed client cuts off never looks whole" {
	local reader='read -r first; echo ready; { echo $first; cat; } >/part && mv /part /whole' feeder slow
	sandbox create box --image busybox
	feed killed "setsid sh -c '$reader'; true"
	kill -KILL $!
	feed piped "$reader"
	local piped=$!
	inside box 'echo old >/huge; mkfifo /go'
	mkfifo out
	inside box 'head -c 400000 /dev/zero; touch /written' </dev/null >out 2>slow.said &
	local writer=$!
	exec {slow}<out
	await inside box 'test -e /written'
	feed loud 'echo ready; read -r word </go; seq 100000; touch /said'
	truncate -s 64g huge
	"$RUNTIME" sandbox cp huge box:/huge 2>cp.said 3>&- 4>&- &
	local copy=$!
	await inside box 'cat /proc/*/comm | grep -q bulkhead-receiv'

	sandbox pause box
	refute -125 wait "$piped"
	refute -1 wait "$copy"
	assert_contains "$(<cp.said)" 'copy again'
	cat <&"$slow" >/dev/null
	refute -125 wait "$writer"
	assert_contains "$(<slow.said)" 'output was cut off'

	inside box 'echo >/go; until test -e /said && ! cat /proc/*/comm | grep -q bulkhead-receiv; do sleep 0.1; done' --timeout 2m
	sandbox attach box --stdin </dev/null >ending 2>said
	assert_contains "$(<said)" 'output was dropped'
	cmp ending <(seq 100000 | tail -c "$(stat -c %s ending)")
	sandbox fork box child
	run -125 sandbox attach box </dev/null
	assert_contains "$output" 'cut off after 5 bytes'
	assert_equal "$(inside box 'test ! -e /whole; cat /huge')" old
	echo rest | sandbox attach child --stdin
	assert_equal "$(inside child 'tail -n1 /whole')" rest
}

@test "a fork's old processes trust the new gate, after an upgrade too, and a snapshot has no secret" {
	local installed
	ip address add 192.0.2.1/32 dev lo
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api.test \
		-addext subjectAltName=DNS:api.test -keyout site.pem -out site.crt 2>/dev/null
	cat site.crt >>site.pem
	echo hello >index.html
	daemon dns net-peer dns 127.0.0.1 api.test=192.0.2.1
	daemon https web-peer 443 . site.pem
	echo the-real-key >key
	jq -n --arg key "$PWD/key" '{version: 1, allow: ["api.test"],
		secrets: [{host: "api.test", header: "X-Key", from_file: $key}]}' >policy.json
	export SSL_CERT_FILE=$PWD/site.crt
	pull_fixture python
	sandbox create parent --image python --policy policy.json
	inside parent 'cp $SSL_CERT_FILE /loaded.pem'
	sandbox pause parent
	refute grep -qF the-real-key "$DATA"/sandboxes/parent/{machine,memory}-*

	installed=$(dirname "$(realpath "$(command -v bulkhead)")")/../lib/bulkhead/guest
	cp -rs "$(realpath "$installed")" upgraded
	rm -r upgraded/extras/modules
	settings --arg image "$PWD/upgraded" '.guest_image = $image'
	sandbox fork parent child
	sandbox exec child -- python3 -ISc 'import _socket, _ssl, ctypes, os
class Socket(_socket.socket): pass
for trusted in "/loaded.pem", os.environ["SSL_CERT_FILE"]:
    tls = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(trusted)
    plain = Socket()
    plain.connect((b"api.test", 443))
    server = tls._wrap_socket(plain, False, "api.test")
    server.do_handshake()
    server.write(b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n")
    assert b" 200 " in server.read(100)
assert ctypes.CDLL(None).mount(b"none", b"/tmp", b"binfmt_misc", 0, None) == 0'
	assert_equal "$(grep -c '^api.test / the-real-key' "$SCRATCH/https.log")" 2
	is_in_state parent paused
	stop_daemon dns
	stop_daemon https
}

@test "a sandbox that has a mount can be copied only as a disk, and a pause that fails loses nothing" {
	mkdir shared
	sandbox create box --image busybox --mount "$PWD/shared:/shared"
	inside box 'echo unsynced >/file'
	run -1 sandbox pause box
	assert_contains "$output" "$PWD/shared"
	run -1 sandbox fork box child
	assert_contains "$output" --disk-only
	sandbox snapshot box snap --disk-only
	sandbox remove box

	sandbox create box --image snap
	inside box 'cp /file /dev/shm'
	mkdir "$DATA/sandboxes/box/record.next"
	run -1 sandbox pause box
	rmdir "$DATA/sandboxes/box/record.next"
	is_in_state box running
	assert_equal "$(inside box 'cat /dev/shm/file')" unsynced
}
