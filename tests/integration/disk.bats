# A container whose root is on the sandbox's disk, started through the supervisor by disk/on_disk.c.

load lib/helpers

USER_ID=61234
PLACE=/opt/disk
ON_DISK=$PLACE/prefix/bin/on-disk

setup_file() {
	[[ -x $TOP/build/tests/integration/on-disk ]] || ninja -C "$TOP/build" tests/integration/on-disk
	mkdir -p $PLACE
	cp -rL "$BULKHEAD_PREFIX" $PLACE/prefix
	cp "$TOP/build/tests/integration/on-disk" $ON_DISK
	bulkhead image pull "docker-archive:$(fixture image_folder busybox)/image.tar" --name busybox
	cp /var/lib/bulkhead/images/busybox/disk-* $PLACE/base
	chmod -R a+rX $PLACE /etc/bulkhead
}

setup() {
	common_setup
	mkdir -p "$PLACE/$BATS_TEST_NUMBER/disk"
	cd "$PLACE/$BATS_TEST_NUMBER" || return
	cp $PLACE/base disk/base
	bundle
	add_capabilities CAP_SYS_ADMIN
}

# on_disk SIZE_MIB LAYER...
on_disk() {
	$ON_DISK "$PWD/disk" "$1" "$BUNDLE" base "${@:2}" 3>&- 4>&-
}

mib_of() {
	du -m "$1" | cut -f1
}

# bats test_tags=kvm
@test "the root is an ext4 that grows, fills up, gives space back, and is clean after a stop" {
	mkdir writable fixed
	bind_mount writable /lib/link/writable
	bind_mount fixed /fixed ro
	spec '.mounts += [{type: "tmpfs", source: "tmpfs", destination: "/bin", options: ["tmpcopyup"]}]'
	shell 'awk "\$2 == \"/\" { print \$3 }" /proc/mounts
		echo kept >/file; chown 12:34 /file; mknod /node c 1 3
		mkdir /lower /upper /work /merged
		mount -t overlay -o lowerdir=/lower,upperdir=/upper,workdir=/work overlay /merged
		echo overlaid >/merged/file
		echo shared >/lib/link/writable/file
		mount -o remount,bind,rw /fixed; touch /fixed/file
		dd if=/dev/urandom of=/large bs=1M count=16 conv=fsync 2>/dev/null
		fallocate -l 300m /rest 2>&1 | grep -o "No space left"
		rm /large /rest'
	debugfs -w disk/base -f - <<<$'mkdir /target\nmkdir /lib\nsymlink /lib/link /target' >/dev/null
	base_sum=$(cksum <disk/base)
	run -0 --separate-stderr on_disk 256 top
	assert_lines "$output" ext4 'touch: /fixed/file: Read-only file system' 'No space left'
	[[ $stderr =~ used\ [0-9]\ of\ 2[0-9][0-9]\ MiB ]] || fail "$stderr"
	assert_equal "$(<writable/file)" shared
	(($(mib_of disk/top) <= 2)) || fail "the top still takes $(mib_of disk/top) MiB"

	shell 'cat /file /upper/file; stat -c "%u:%g" /file; stat -c %F /node; ls /target
		dmesg | grep -c "EXT4.*recovery"; echo before >/log; sync
		echo freeze; read -r; echo after >>/log'
	add_capabilities CAP_SYSLOG
	run -0 --separate-stderr on_disk 256 top
	assert_lines "$output" kept overlaid 12:34 'character special file' writable 0

	shell 'cat /log'
	run -0 --separate-stderr on_disk 256 top other
	assert_equal "$output" before
	run -0 --separate-stderr on_disk 256 top next
	assert_lines "$output" before after
	assert_equal "$(cksum <disk/base)" "$base_sum"
}

@test "what was synced survives a kill of the VM, and a damaged layer is refused" {
	shell 'echo synced >/file; sync; echo ready; while :; do cp -r /bin /copy; rm -r /copy; done'
	on_disk 256 top >out 2>&1 &
	await grep -q ready out
	# shellcheck disable=SC2046
	kill -KILL $(vm_pids)
	wait $! || true
	shell 'cat /file'
	run -0 --separate-stderr on_disk 256 top
	assert_equal "$output" synced

	dd if=/dev/zero of=disk/top bs=512 seek=8 count=1 conv=notrunc status=none
	run -125 on_disk 256 top
	assert_contains "$output" 'layer 1 of the disk: its map is damaged'
}

# bats test_tags=kvm
@test "a user who is not root can give files away and make devices on the disk" {
	if [[ $BULKHEAD_ENGINE == kvm ]]; then
		install -d /dev/shm/lent && cp -a /dev/kvm /dev/shm/lent && chmod 666 /dev/shm/lent/kvm
		mount --bind /dev/shm/lent/kvm /dev/kvm
	fi
	spec 'del(.linux.cgroupsPath, .linux.resources)'
	shell 'touch /file; chown 12:34 /file; mknod /node c 1 3; echo freeze; read -r; stat -c "%u:%g %F" /file /node'
	mkdir home run
	chown -R $USER_ID:$USER_ID .
	run -0 --separate-stderr setpriv --reuid $USER_ID --regid $USER_ID --clear-groups \
		env -u TMPDIR HOME="$PWD/home" XDG_RUNTIME_DIR="$PWD/run" \
		unshare --map-root-user --mount $ON_DISK "$PWD/disk" 256 "$BUNDLE" base top 3>&- 4>&-
	assert_lines "$output" '12:34 regular empty file' '0:0 character special file'
}

# bats test_tags=emulation-only
@test "the emulator never runs code that a read of the disk has replaced" {
	cc -static -o stale_code "$LIB/stale_code.c"
	bind_mount stale_code /stale_code
	args /stale_code
	run -0 --separate-stderr on_disk 256 top
	assert_lines "$output" 'page cache: 0 wrong' 'direct reads: 0 wrong'
}
