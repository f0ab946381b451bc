# The flags of the host's mounts, which hold in the guest.
load lib/helpers
load lib/checkpoint

teardown() {
	delete_all
	findmnt -rno TARGET | grep "^$BATS_TEST_TMPDIR/" | sort -r | xargs -r umount --lazy
	common_teardown
}

# host_mount FOLDER FLAGS: a tmpfs with those flags, which holds a program and a link to it.
host_mount() {
	mkdir -p "$1"
	mount -t tmpfs none "$1"
	cp "$ROOTFS/bin/busybox" "$1/true"
	ln -s true "$1/link"
	mkdir "$1/inner"
	mount -o "remount,bind,$2" "$1"
}

# Prints the flags of the mount in which each path lies, and what can be done there.
PROBE='exec 2>/dev/null
	for path; do
		echo "$path:" $(awk -v path="$path/" "index(path, \$2 \"/\") == 1 || \$2 == \"/\" { found = \$4 } END { print found }" /proc/mounts |
			tr , "\n" | grep -xE "ro|nosuid|noexec|nosymfollow") \
			$($path/true && echo runs) $(cat $path/link >/dev/null && echo follows)
	done'

binds() {
	local flag options=(rprivate rw)
	# runc 1.3 drops every flag of the host's for `rw`, where 1.1 and bulkhead keep them.
	[[ $RUNTIME != runc ]] || options=(rprivate)
	bundle
	mount --bind "$ROOTFS" "$ROOTFS"
	mount -o remount,bind,nosuid "$ROOTFS"
	host_mount "$ROOTFS/own" noexec
	for flag in ro nosuid noexec nosymfollow; do
		host_mount $flag $flag
		bind_mount $flag /$flag "${options[@]}"
	done
	host_mount noexec/inner nosymfollow
	host_mount noexec/inner/inner noexec
	bind_mount noexec/true /file/true
	bind_mount noexec /lifted exec nodev
	args sh -c "$PROBE" - /bin /own /ro /nosuid /noexec{,/inner,/inner/inner} /nosymfollow /file/true /lifted{,/inner/inner}
	spec '.process.args[2] += "; /file/true || echo the file does not run"'
	rt run --bundle "$BUNDLE" c1 </dev/null
	umount --lazy "$ROOTFS" ro nosuid noexec nosymfollow
}

# bats test_tags=kvm
@test "the root, a bind and the mounts beneath them keep the host's flags, as under runc" {
	same_as_runc binds
	assert_contains "$output" $'/noexec: noexec follows\n/noexec/inner: nosymfollow runs\n'
	assert_contains "$output" '/bin: nosuid'
	assert_contains "$output" '/lifted: runs'
	assert_contains "$output" 'the file does not run'
}

@test "only an option that names a flag lifts it, and a masked mount stays masked" {
	bundle
	host_mount volume noexec,nodev
	host_mount volume/inner nosuid,noexec
	host_mount volume/inner/inner ro
	bind_mount volume /kept ro
	bind_mount volume /lifted rexec
	spec '.linux.maskedPaths += ["/kept/inner"]'
	args sh -c "$PROBE" - /kept /kept/inner/inner /lifted /lifted/inner
	run -0 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" '/kept: ro noexec follows' '/kept/inner/inner: ro' \
		'/lifted: runs follows' '/lifted/inner: nosuid runs follows'
}

@test "a mount that the host makes after the start keeps its flags, on the volume's file system too" {
	bundle
	host_mount volume rw
	mount --make-shared volume
	mkdir volume/{other,same}
	host_mount other nosymfollow
	mount --bind --make-private -o noexec volume volume/inner
	bind_mount volume /volume rslave
	launch c1
	mount --bind other volume/other
	mount --bind volume/inner volume/same
	run -0 rt exec c1 sh -c "ls /volume/other /volume/same >/dev/null; $PROBE" - /volume{,/other,/same}
	assert_lines "$output" '/volume: runs follows' '/volume/other: nosymfollow runs' \
		'/volume/same: noexec follows'
}

@test "do keeps the flags of its workspace, its mounts and its image" {
	bundle
	host_mount work noexec
	host_mount tools nosymfollow
	mount --bind "$ROOTFS" "$ROOTFS"
	mount -o remount,bind,nosuid "$ROOTFS"
	run -0 rt "do" --rootfs "$ROOTFS" --workspace work --mount tools:/tools -- sh -c "$PROBE" - "$PWD/work" /tools /etc
	assert_contains "${lines[0]}" 'noexec follows'
	assert_equal "${lines[1]}" '/tools: ro nosymfollow runs'
	assert_equal "${lines[2]}" '/etc: nosuid'
}

@test "the flags outlast a checkpoint and a restore" {
	counter_bundle
	mount --bind "$ROOTFS" "$ROOTFS"
	mount -o remount,bind,nosuid "$ROOTFS"
	host_mount volume/inner noexec
	bind_mount volume /volume
	launch_counter
	rt checkpoint c0
	restore c1
	run -0 rt exec c1 sh -c "$PROBE" - /etc /volume/inner
	assert_lines "$output" '/etc: nosuid' '/volume/inner: noexec follows'
}
