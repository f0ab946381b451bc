# What only the kvm engine does.
load lib/helpers

in_c1() {
	rt exec c1 sh -c "$1"
}

private_mib() {
	awk '$1 == "RssAnon:" { print int($2 / 1024) }' "/proc/$(vm_pids)/status"
}

private_mib_is_below() {
	(($(private_mib) < $1))
}

# bats test_tags=kvm-only
@test "a clone stays small, gives memory back, and ends when it powers off" {
	local full
	settings '.max_vcpus = 2'
	bundle
	spec '.mounts += [{type: "tmpfs", source: "tmpfs", destination: "/big"}]'
	truncate -s 100M "$ROOTFS/file"
	launch c1
	grep -q /templates/ "/proc/$(vm_pids)/maps"
	private_mib_is_below 12

	in_c1 'dd if=/dev/zero of=/big/file bs=1M count=100; cat /file >/dev/null'
	full=$(private_mib)
	((full > 200))
	in_c1 'rm /big/file'
	await private_mib_is_below $((full - 70))

	rt pause c1
	await private_mib_is_below $((full - 140))
	rt resume c1

	run in_c1 "[ \$(cat /proc/sys/kernel/random/boot_id) != $(host_boot_id) ] && echo o >/proc/sysrq-trigger; sleep 100"
	await has_status c1 stopped
	assert_contains "$(<c1.err)" 'the guest powered off'
}

# bats test_tags=kvm-only
@test "a vCPU that blocks in a frozen file system goes on with other work" {
	settings '.max_vcpus = 1'
	bundle
	mkdir v
	mke2fs -qt ext4 disk 8M
	[[ -e /dev/loop-control ]] || modprobe loop
	mount -o loop disk v
	bind_mount v /v
	launch c1
	fsfreeze --freeze v
	in_c1 'echo begun >/begun; exec /bin/mkdir /v/late' 3>&- &
	await test -s "$ROOTFS/begun"
	run in_c1 'until grep -qs mkdir /proc/[0-9]*/comm; do :; done; echo other >/other; cat /other'
	fsfreeze --unfreeze v
	assert_equal "$output" other
	wait $!
	[[ -d v/late ]]
	rt delete --force c1
	umount v
}

# bats test_tags=kvm-only
@test "a NIC that its driver resets works again" {
	ip netns add pod
	ip link add out up type veth peer name eth0 netns pod
	ip address add 10.9.0.1/24 dev out
	ip -n pod address add 10.9.0.2/24 dev eth0
	ip -n pod link set eth0 up
	bundle
	add_capabilities CAP_NET_ADMIN CAP_NET_RAW
	spec '.linux.namespaces |= map(select(.type != "network")) + [{type: "network", path: "/run/netns/pod"}] |
		(.mounts[] | select(.type == "sysfs") | .options) -= ["ro"]'
	shell "set -e; ping -c1 10.9.0.1 >/dev/null; mac=\$(cat /sys/class/net/eth0/address)
		cd /sys/bus/virtio/drivers/virtio_net; card=\$(ls -d virtio*); echo \$card >unbind; echo \$card >bind
		ip link set eth0 address \$mac up; ip address add 10.9.0.2/24 dev eth0; ping -c1 10.9.0.1 >/dev/null"
	run -0 rt run --bundle "$BUNDLE" c1
	ip netns delete pod
}

# bats test_tags=kvm-only
@test "a clone runs on two vCPUs, which are cores of one package" {
	settings '.max_vcpus = 2'
	bundle
	shell 'for cpu in 0 1; do
		taskset -c $cpu cut -d" " -f39 /proc/self/stat
		(cd /sys/devices/system/cpu/cpu$cpu/topology && cat thread_siblings_list package_cpus_list)
	done'
	# The lab has one processor, and a guest gets no more than the host says that it has.
	echo 0-1 >online
	run -0 unshare --mount sh -c 'mount --bind online /sys/devices/system/cpu/online && exec "$@"' - \
		"$RUNTIME" --root "$STATE" --debug --log log run --bundle "$BUNDLE" c1 3>&- 4>&-
	assert_lines "$output" 0 0 0-1 1 1 0-1
	refute grep 'without a template' log
}
