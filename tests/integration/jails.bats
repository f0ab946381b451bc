# Each thread of each jailed process of a running sandbox, from the inside. See jail/insider.c.
load lib/helpers

INSIDER=$TOP/build/tests/integration/insider
NOBODY=2147483646
FILE_CAPABILITIES=800000db

setup_file() {
	[[ -x $INSIDER ]] || ninja -C "$TOP/build" tests/integration/insider
	ip link add host0 up type veth peer name host1
	mkdir -p /etc/bulkhead/policies
	echo '{"version": 1, "allow": ["a.test"]}' >/etc/bulkhead/policies/narrow.json
}

setup() {
	common_setup
	bundle
}

# views PID: one line for each kind of thread that it has.
views() {
	"$INSIDER" "$1" /etc/bulkhead/config.json >threads || return
	sort -u threads
}

# descriptors PID [REGEX]: the kinds and last names of those that it holds, but for any that match.
descriptors() {
	readlink /proc/"$1"/fd/* | grep -vE "${2:-^$}" |
		sed -E 's/ \(deleted\)$//; s/^.*\///; s/^(anon_inode|memfd)://; s/:\[?[0-9]+\]?$//; s/[][]//g' | sort -u | xargs
}

@test "outside a jail, the insider sees everything and survives everything" {
	sleep 100 3>&- &
	await grep -q '(sleep) S' "/proc/$!/stat"
	run -0 views $!
	kill $!
	assert_contains "$output" 'sees: files processes lo host0; user 0; capabilities '
	assert_contains "$output" '; can gain more; survives: bpf connect execve fork io_uring kill kvm map-code mount open open-by-handle ptrace sendmsg setns socket type unshare'
}

# bats test_tags=kvm,both
@test "in bulkhead-vm only file workers hold capabilities or open files, and no thread connects" {
	local vm engine_calls='' holds='eventfd eventpoll fanotify guest io_uring mountinfo pipe socket timerfd'
	if [[ $BULKHEAD_ENGINE == kvm ]]; then
		engine_calls=' kvm'
		holds='eventfd eventpoll fanotify io_uring kvm-vcpu kvm-vm mountinfo pipe socket timerfd'
	fi
	launch c1 7>secret
	vm=$(pid_of bulkhead-vm)
	# Those that the file server holds in the share come and go, as does the one that times a new clone.
	assert_equal "$(descriptors "$vm" '^/$|^/1(/|$)|^/extras|signalfd')" "$holds"
	assert_lines "$(views "$vm")" \
		"sees:; user 0; capabilities 0; survives: sendmsg" \
		"sees:; user 0; capabilities $FILE_CAPABILITIES; survives:$engine_calls open sendmsg"
	rt exec c1 touch /still-served
}

# bats test_tags=emulation-only
@test "QEMU sees nothing of the host's, and can start no program and make no connection" {
	launch c1 7>secret
	assert_equal "$(descriptors "$(pid_of qemu)")" 'eventfd eventpoll guest initramfs pipe signalfd socket vmlinux'
	# QEMU's own filter takes execve away. In version 7.2 the call is fatal, and in 11 it fails.
	run -0 views "$(pid_of qemu)"
	assert_lines "${output/ execve(refused)/}" "sees:; user $NOBODY; capabilities 0; survives: kvm map-code open sendmsg"
	rt exec c1 true
}

@test "a stand-in holds its streams, and can only copy them" {
	launch c1 7>secret
	assert_lines "$(views "$(<c1.pid)")" 'sees: lo; user 0; capabilities 0; survives: sendmsg'
	assert_equal "$(descriptors "$(<c1.pid)")" 'c1.err c1.out eventfd signalfd socket'
	[[ /proc/$(<c1.pid)/root/bin -ef $ROOTFS/bin ]]
}

@test "the gate sees only its sandbox's network, and opens files only for a policy's resolver" {
	local gate
	spec '.annotations["io.bulkhead.policy"] = "narrow"'
	launch c1 7>secret
	gate=$(pid_of bulkhead-gate)
	assert_lines "$(views "$gate")" "sees: lo; user $NOBODY; capabilities 0; survives: connect open sendmsg socket"
	assert_equal "$(descriptors "$gate")" 'eventpoll null socket'
	assert_lines "$(find "/proc/$gate/root/" -type f -printf '%P\n' | sort)" etc/{host.conf,hosts,nsswitch.conf,resolv.conf}
	rt delete --force c1

	spec 'del(.annotations, (.linux.namespaces[] | select(.type == "network")))'
	launch c1 7>secret
	gate=$(pid_of bulkhead-gate)
	assert_lines "$(views "$gate")" "sees: lo host0; user $NOBODY; capabilities 0; survives: connect sendmsg socket"
	assert_equal "$(descriptors "$gate")" 'eventpoll null socket'
	assert_equal "$(ls -A "/proc/$gate/root")" ''
}
