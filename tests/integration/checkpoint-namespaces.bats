# Checkpoints of containers whose namespaces are not the usual ones.
# shellcheck disable=SC2016

load lib/helpers
load lib/checkpoint
load lib/shim

teardown() {
	common_teardown && assert_no_shim_left
}

# What a restore must leave as it was.
surroundings() {
	rt exec "$1" sh -c 'exec 2>&1
		hostname; cat /proc/self/[ug]id_map /proc/sys/net/ipv4/ping_group_range
		stat -c "%n %u:%g %F" /dev/zero /dev/shm/dots /proc/keys; echo reopened >/dev/stdout
		ls /sys/firmware /sys/class/net; touch /sys/firmware/new /proc/sys/vm
		cut -d" " -f5,6 /proc/self/mountinfo | sort' </dev/null
}

mask_and_tune() {
	spec '.linux += {maskedPaths: ["/proc/keys", "/sys/firmware"], readonlyPaths: ["/proc/sys"],
		sysctl: {"net.ipv4.ping_group_range": "0 5"}}'
}

# bats test_tags=kvm
@test "a user namespace comes back with its devices, masks and sysctls, and only with the same ids" {
	counter_bundle
	chown -hR 100000:200000 "$ROOTFS"
	mask_and_tune
	spec '.linux.namespaces += [{type: "user"}] | .linux += {
		uidMappings: [{containerID: 0, hostID: 100000, size: 65536}],
		gidMappings: [{containerID: 0, hostID: 200000, size: 65536}]}'
	launch_counter
	count c0 1
	before=$(surroundings c0)
	assert_contains "$before" $'0\t5'
	rt checkpoint c0
	assert_equal "$(stat -c %a:%u checkpoint/bulkhead)" 700:0
	restore c1
	assert_equal "$(surroundings c1)" "$before"
	count c1 2
	rt checkpoint c1

	spec '.linux.uidMappings[0].hostID = 300000'
	run -1 restore c2
	assert_contains "$output" "must have a user namespace with uid 0:100000:65536, gid 0:200000:65536"
}

@test "a container in the guest's own pid, IPC and UTS namespaces comes back, twice" {
	counter_bundle
	mask_and_tune
	spec 'del(.hostname) | .linux.namespaces = [{type: "mount"}, {type: "network"}]'
	launch_counter
	count c0 1
	before=$(surroundings c0)
	for round in 1 2; do
		rt checkpoint "c$((round - 1))"
		restore "c$round"
		count "c$round" $((round + 1))
	done
	assert_equal "$(surroundings c2)" "$before"

	bundle busybox other
	run -1 restore c3
	assert_contains "$output" "must have no pid namespace"
}

@test "a pod's containers move to another pod, with their connections and a socket that leads outside" {
	bundle python
	ROOTFS=$ROOTFS POD_CGROUP=$CGROUP/$BATS_SUITE_TEST_NUMBER. python3 -B "$BATS_TEST_DIRNAME/callers/migration.py" 3>&- 4>&-
}
