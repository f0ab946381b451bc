# A sandbox gets the vCPUs and the RAM that its limits can use, however large its host is.
load lib/helpers

GIB=$((1 << 30))

setup() {
	common_setup
	bundle
}

# launch_on_cpus COUNT ID: starts a container on what looks to bulkhead like a host of that size.
launch_on_cpus() {
	echo "0-$(($1 - 1))" >online
	unshare --mount sh -c 'mount --bind online /sys/devices/system/cpu/online && exec "$@"' sh \
		bulkhead --root "$STATE" --log log run --detach --bundle "$BUNDLE" "$2" \
		</dev/null >/dev/null 2>errors 3>&- 4>&- || fail "$(<errors)"
}

# Prints the vCPUs that the guest has, and how many of them the container may use.
vcpus() {
	rt exec c1 sh -c 'echo $(cat /sys/devices/system/cpu/online) $(nproc)'
}

# bats test_tags=kvm
@test "a CPU quota decides how many vCPUs a guest has, and update adds more" {
	spec '.linux.resources.cpu = {quota: 100000, period: 100000}'
	spec '.linux.resources.memory.limit = 33554432'
	args sleep 1000
	launch_on_cpus 3 c1
	assert_equal "$(vcpus)" '0 1'
	rt update --cpu-quota 150000 c1
	assert_equal "$(vcpus)" '0-1 2'
	rt update --cpu-quota 100000 c1
	assert_equal "$(vcpus)" '0-1 1'
	rt update --cpu-quota -1 c1
	assert_equal "$(vcpus)" '0-2 3'
	# The first process gains them too, and a new vCPU has a timer and the others' features.
	assert_contains "$(rt exec c1 grep Cpus_allowed_list /proc/1/status)" 0-2
	rt exec c1 taskset 4 sleep 0.1
	assert_equal "$(rt exec c1 grep ^flags /proc/cpuinfo | sort -u | wc -l)" 1
	refute grep 'without a template' log
}

@test "a large memory limit is there before the program starts, and its template stays small" {
	(($(getconf _PHYS_PAGES) * 4096 > 8 * GIB)) || skip "the host has less than 8 GiB"
	spec ".linux.resources.memory.limit = $((7 * GIB))"
	args awk '/MemTotal/ { print $2 }' /proc/meminfo
	run -0 rt run --bundle "$BUNDLE" c1
	((output * 1024 > 7 * GIB))
	assert_equal "$(rt template build --memory-mib 7168)" "$(rt template build --memory-mib 131072)"
	rt template list --format json | jq -e "all(.ram_bytes <= $((6 * GIB)))"
}
