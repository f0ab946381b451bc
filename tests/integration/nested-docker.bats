# Docker inside a sandbox, with its images and layers on a shared volume.

load lib/helpers
load lib/clients

@test "dockerd runs a container inside a privileged sandbox" {
	mount_clients
	bundle
	rm -r "${ROOTFS:?}/bin"
	ln -s usr/{bin,lib,lib64,sbin} "$ROOTFS"
	mkdir data
	bind_mount /usr /usr ro
	bind_mount data /var/lib/docker
	bind_mount "$(image_archive busybox)" /image.tar ro
	add_capabilities "$(rt features | jq -r '.linux.capabilities | join(" ")')"
	spec 'del(.linux.maskedPaths, .linux.readonlyPaths) | .process.noNewPrivileges = false |
		.process.env = ["PATH=/usr/sbin:/usr/bin"] | .linux.resources.devices = [{allow: true, access: "rwm"}] |
		.mounts |= map(if .destination | startswith("/sys") then .options -= ["ro"] else . end) |
		.mounts += [{type: "tmpfs", source: "tmpfs", destination: "/run"}]'
	shell "set -e; ln -s /run /var/run; mkdir /sys/fs/cgroup/init; echo 0 >/sys/fs/cgroup/init/cgroup.procs
		serve() {
			\$2 >/log 2>&1 &
			until grep -qs \"\$1\" /log; do kill -0 \$! || { tail /log; exit 1; }; sleep 1; done
		}
		echo 'disabled_plugins = [\"cri\"]' >/containerd.toml
		serve 'successfully booted' 'containerd --config /containerd.toml'
		serve 'API listen' 'dockerd --containerd /run/containerd/containerd.sock'
		docker load --quiet --input /image.tar >/dev/null
		docker run $IMAGE sh -c 'rm /bin/ls; echo nested >/f; cat /f; grep \" / \" /proc/mounts | cut -d\" \" -f3'"
	run -0 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" nested overlay
	assert_equal "$(cat data/overlay2/*/diff/f)" nested
}
