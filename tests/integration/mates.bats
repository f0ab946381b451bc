# Containers that join one another's namespaces, and so share a guest.

load lib/helpers
load lib/network

# share ID TYPE...: the bundle joins those namespaces of that container.
share() {
	local type pid
	pid=$(rt state "$1" | jq .pid)
	for type in "${@:2}"; do
		spec --arg type "$type" --arg path "/proc/$pid/ns/${type/network/net}" \
			'.linux.namespaces |= map(select(.type != $type)) + [{$type, $path}]'
	done
}

count_guests() {
	[[ $RUNTIME == runc ]] || assert_equal "$(pgrep -cx bulkhead-vm)" "$1"
}

start_owner() {
	bundle busybox owner
	mkdir -p volume
	bind_mount volume /volume "$@"
	add_capabilities CAP_SYS_ADMIN
	(($# == 0)) || spec --arg propagation "$1" '.linux.rootfsPropagation = $propagation'
	shell 'echo owner >/tmp/index.html; httpd -p 127.0.0.1:81 -h /tmp; echo 77 >/proc/sys/kernel/msgmni
		echo ready; exec sleep 7777'
	launch owner
	await_line owner.out ready
}

share_namespaces() {
	start_owner
	bundle busybox all
	share owner pid network ipc
	shell 'ps -o args | head -2; wget -qO- 127.0.0.1:81; cat /proc/sys/kernel/msgmni; exit 3'
	try rt run --bundle "$BUNDLE" all

	bundle busybox pids
	share owner pid
	shell 'ps -o args | head -2; wget -qO- 127.0.0.1:81 2>&1; cat /proc/sys/kernel/msgmni'
	rt run --bundle "$BUNDLE" pids

	bundle busybox heir
	share owner network
	shell 'echo heir >/tmp/index.html; httpd -p 127.0.0.1:82 -h /tmp; echo ready; exec sleep 8888'
	launch heir
	await_line heir.out ready
	count_guests 1
	rt exec owner wget -qO- 127.0.0.1:82
	rt pause owner
	rt exec heir echo 'not paused'
	rt resume owner

	rt delete --force owner
	rt exec heir sh -c 'ps -o args | head -2; wget -qO- 127.0.0.1:82'
	rt kill heir KILL
	await has_status heir stopped
	rt delete heir
	assert_nothing_left
}

# bats test_tags=kvm
@test "containers that join namespaces share one guest, which outlives the first, as under runc" {
	same_as_runc share_namespaces
	assert_contains "$output" $'sleep 7777\nowner\n77\nstatus 3'
}

propagate_mounts() {
	mkdir volume
	mount --make-shared -t tmpfs tmpfs volume
	start_owner rshared
	for propagation in rslave rprivate; do
		bundle busybox "$propagation"
		share owner network
		bind_mount volume /volume "$propagation"
		spec '.linux.rootfsPropagation = "rslave"'
		launch "$propagation"
	done
	rt exec owner sh -c 'mkdir /volume/m; mount -t tmpfs tmpfs /volume/m; touch /volume/m/mounted'
	rt exec rslave ls /volume/m
	rt exec rprivate ls /volume/m
	rt exec owner umount /volume/m
	rt exec rslave ls /volume/m
	delete_all
	umount volume
}

@test "a mount reaches the containers that ask for it, as under runc" {
	same_as_runc propagate_mounts
	assert_equal "$output" mounted
}

@test "a container that joins a guest comes under its policy, and cannot bring another" {
	mkdir -p /etc/bulkhead/policies
	echo '{"version": 1}' >/etc/bulkhead/policies/closed.json
	echo '{"version": 1, "allow": ["10.9.0.1"]}' >/etc/bulkhead/policies/wider.json
	make_pod
	bundle busybox owner
	join /run/netns/pod
	spec '.annotations["io.bulkhead.policy"] = "closed"'
	launch owner
	busybox=$ROOTFS/bin/busybox
	"$busybox" httpd -f -p 10.9.0.1:8081 -h "$BUNDLE" 3>&- &
	await curl -fsSo /dev/null http://10.9.0.1:8081/config.json

	bundle busybox mate
	share owner pid
	join "/proc/$$/ns/net"
	shell 'echo ran; wget -qO /dev/null http://10.9.0.1:8081/config.json'
	run -1 rt run --bundle "$BUNDLE" mate
	assert_contains "$output" ran
	spec '.annotations["io.bulkhead.policy"] = "wider"'
	run -1 rt run --bundle "$BUNDLE" mate
	assert_contains "$output" 'whose policy differs'
	kill $!
}
