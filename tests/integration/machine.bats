# Snapshots of a bare VM, through lib/vm alone. See machine/driver.c.
load lib/helpers

setup() {
	common_setup
	local built=$TOP/build/tests/integration/machine-driver prefix
	[[ -x $built ]] || ninja -C "$TOP/build" tests/integration/machine-driver
	# A program finds the rest of bulkhead from its own place.
	prefix=$(dirname "$(dirname "$(realpath "$(command -v bulkhead)")")")
	mkdir bin
	cp "$built" bin/driver
	ln -s "$prefix/lib" "$prefix/libexec" .
	bundle
	mkdir -p "$ROOTFS/mnt"
	add_capabilities CAP_SYS_ADMIN CAP_NET_ADMIN
	# The shell moves to a tmpfs, since a guest that uses the share cannot be saved.
	shell 'mount -t tmpfs new /mnt && cd /mnt && cp -a /bin . && mkdir old proc sys dev &&
		pivot_root . old && exec sh -c "umount -l /old; mount -t proc p /proc;
		mount -t sysfs s /sys; mount -t devtmpfs d /dev; exec sh"'
	jq '{container: 1, rootSharePath: "/root", mounts: [{spec: {type: "tmpfs", destination: "/dev"}}],
		stdio: {stdinPort: 2, stdoutPort: 3},
		spec: (del(.mounts, .linux.seccomp, .linux.maskedPaths, .linux.readonlyPaths))}' \
		"$BUNDLE/config.json" >request.json
}

drive() {
	timeout "${DRIVE_S:-300}" bin/driver "$@"
}

@test "a guest that has grown runs on after a snapshot, and so does each copy of it" {
	local sum='md5sum </data; grep MemTotal /proc/meminfo; cat /sys/devices/system/cpu/online; jobs'
	local online='until echo 1 >/sys/devices/system/cpu/cpu2/online; do sleep 0.1; done 2>/dev/null'
	local module='mkdir /fuse; mount -t binfmt_misc none /fuse && echo loaded'
	drive boot "$ROOTFS" request.json grow 384 vcpu 2 sh "$online" \
		sh 'until [ $(awk "/MemTotal/ { print \$2 }" /proc/meminfo) -gt 300000 ]; do sleep 0.1; done' \
		sh 'head -c 3000000 /dev/urandom >/data; sleep 1000 &' \
		save first sh "$sum" sh 'echo parent >>/data' >parent.out
	drive restore first sh "$sum" save second sh "$module" save third >child.out
	assert_equal "$(<child.out)" "$(<parent.out)"$'\nloaded'
	assert_contains "$(<child.out)" $'\n0,2\n'
	rm -r first second
	run -0 --separate-stderr drive restore third sh "$sum"
	assert_equal "$output" "$(<parent.out)"
}
