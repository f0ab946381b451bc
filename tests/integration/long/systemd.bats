# systemd in a container, which needs the cgroup v2 of the lab.

load ../lib/helpers

boot_systemd() {
	bundle
	mv "$ROOTFS" "$BUNDLE/busybox"
	mkdir -p "$ROOTFS"/{usr,etc/systemd/system}
	ln -s usr/{bin,lib,lib64,sbin} "$ROOTFS/"
	cp /etc/{os-release,passwd,group} "$ROOTFS/etc/"
	printf '[Unit]\nDefaultDependencies=no\nSuccessAction=exit-force\n[Service]\nType=oneshot\nExecStart=%s\n' \
		'sh -c "cat /proc/1/comm >/report; tail -1 /proc/self/cgroup | grep -o system.slice/.* >>/report"' \
		>"$ROOTFS/etc/systemd/system/report.service"
	bind_mount /usr /usr ro
	add_capabilities CAP_SYS_ADMIN
	spec '.process.env += ["container=oci"] | .linux.namespaces += [{type: "cgroup"}] |
		(.mounts[] | select(.type == "cgroup")).options -= ["ro"]'
	args /lib/systemd/systemd --unit=report.service
	try rt run --bundle "$BUNDLE" c1 | tail -1
	cat "$ROOTFS/report"
}

# bats test_tags=lab
@test "systemd runs as pid 1" {
	same_as_runc boot_systemd
	assert_lines "$output" 'status 0' systemd system.slice/report.service
}
