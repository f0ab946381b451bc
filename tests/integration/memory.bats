# A guest grows as a container with no memory limit needs it. To stay quick, most of these start
# with a limit, which boots a small guest, and then lift it.
load lib/helpers

MIB=$((1 << 20))

setup_file() {
	cc -O1 -static -pthread -o "$BATS_FILE_TMPDIR/allocate" "$LIB/allocate.c"
}

setup() {
	common_setup
	bundle
	cp "$BATS_FILE_TMPDIR/allocate" "$ROOTFS/bin/"
}

# launch_and_lift MIB: starts c1 with that limit, and takes the limit away.
launch_and_lift() {
	spec ".linux.resources.memory.limit = $(($1 * MIB))"
	launch c1
	rt update --memory -1 c1
}

guest_mib() {
	rt exec c1 awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo
}

# bats test_tags=kvm,both
@test "a guest grows for a tmpfs and for page tables, and not once there is a limit again" {
	spec '.mounts += [{type: "tmpfs", source: "tmpfs", destination: "/t"}]'
	launch_and_lift 32
	(($(guest_mib) < 256))
	rt exec c1 sh -c 'fallocate -l 200M /t/file && allocate tables 100 && rm /t/file'
	local grown
	grown=$(guest_mib)
	((grown > 300 && grown < 1100))

	rt update --memory 32m --memory-swap 32m c1
	run -137 rt exec c1 allocate touch 2000
	assert_equal "$(guest_mib)" "$grown"
	rt update --memory 2g --memory-swap 2g c1
	(($(guest_mib) > 2048))
}

# The kernel uses huge pages only if it boots with more than 512 MiB.
@test "a guest grows for threads that each populate huge pages in one system call" {
	launch_and_lift 450
	(($(guest_mib) < 768))
	rt exec c1 allocate populate 800
	rt exec c1 grep -q '^thp_fault_alloc [1-9]' /proc/vmstat
}

@test "a file that is read once grows no guest, and one that is read over and over does" {
	truncate -s 240M "$ROOTFS/file"
	launch_and_lift 32
	local booted
	booted=$(guest_mib)
	rt exec c1 dd if=/file of=/dev/null bs=1M
	assert_equal "$(guest_mib)" "$booted"
	await eval 'rt exec c1 dd if=/file of=/dev/null bs=1M && (($(guest_mib) > booted))'
}

@test "a guest grows as far as the cgroup above it allows, and then kills only the hog" {
	local parent=/sys/fs/cgroup$BUNDLE_CGROUP file=memory.max
	[[ -f /sys/fs/cgroup/cgroup.controllers ]] ||
		parent=/sys/fs/cgroup/memory$BUNDLE_CGROUP file=memory.limit_in_bytes
	spec '.linux.cgroupsPath += "/below"'
	launch_and_lift 32
	echo $((600 * MIB)) >"$parent/$file"
	run -137 rt exec c1 allocate touch 2000
	(($(guest_mib) > 256))
	rt events c1 >seen &
	await_line seen '"type":"oom"'
	rt delete --force c1
	rmdir /sys/fs/cgroup{,/*}"$BUNDLE_CGROUP" 2>/dev/null || true
}
