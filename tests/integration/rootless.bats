# bulkhead without root.
# The user's id and folder have no spaces.
# shellcheck disable=SC2086

load lib/helpers
load lib/clients
load lib/user

setup_file() {
	make_user
}

setup() {
	user_setup
}

# bats test_tags=kvm,both
@test "do works without root, and what it makes belongs to the user" {
	run -3 as_user bulkhead "do" --memory 128m --pids 50 -- sh -c 'mkdir dir; echo hi >dir/file; cat /sys/fs/cgroup/pids.max; exit 3'
	assert_equal "$output" 50
	assert_lines "$(stat -c %u:%g dir dir/file)" $USER_ID:$USER_ID $USER_ID:$USER_ID
}

@test "a bundle from spec --rootless runs, takes an exec and is deleted" {
	bundle
	rm "$BUNDLE/config.json"
	chown -hR $USER_ID:$USER_ID "$BUNDLE"
	as_user bulkhead spec --rootless --bundle "$BUNDLE"
	spec '.process.terminal = false | .root.readonly = false'
	shell 'id -u; touch /made; echo ready; exec sleep 9999'
	as_user bulkhead run --detach --bundle "$BUNDLE" c1 </dev/null >out
	await_line out ready
	run -0 as_user bulkhead exec c1 stat -c %u /made
	assert_equal "$output" 0
	as_user bulkhead delete --force c1
	assert_lines "$(<out)" 0 ready
	assert_equal "$(stat -c %u "$ROOTFS/made")" $USER_ID
}

@test "rootless Podman runs a container, with several ids and a published port" {
	mount_clients
	echo "tester:200000:65536" | tee /etc/subuid >/etc/subgid
	install -m 644 "$(image_archive busybox)" image.tar
	podman=(as_user podman --cgroup-manager cgroupfs --storage-driver vfs --runtime "$PLACE/prefix/bin/bulkhead")
	"${podman[@]}" load --quiet --input image.tar
	"${podman[@]}" run --detach --name c1 --pull never --publish 127.0.0.1:8080:80 --volume "$PWD:/work" "$IMAGE" \
		sh -c 'cat /proc/sys/kernel/random/boot_id >/work/id; exec httpd -f -h /work'
	await curl -sf -o served http://127.0.0.1:8080/id
	"${podman[@]}" exec c1 sh -c 'touch /work/other; chown 5 /work/other'
	"${podman[@]}" rm --force --time 0 c1
	assert_equal "$(<served)" "$(<id)"
	refute test "$(<id)" = "$(host_boot_id)"
	assert_lines "$(stat -c %u id other)" $USER_ID 200004
}

@test "check runs its container without root, and the self-test finds a network and its memory" {
	run -0 as_user bulkhead check --full idle network
	grep -E '^ok +container +ran on' <<<"$output"
	assert_contains "$output" ', rootless'
	assert_contains "${lines[-1]}" '2 passed'
}

@test "a named sandbox works without root, and its own root has owners and devices" {
	cp "$(image_archive busybox)" busybox.tar
	as_user bulkhead image pull --quiet docker-archive:busybox.tar
	as_user bulkhead sandbox create box --image busybox --mount .:/host:rw
	as_user bulkhead sandbox exec box -- sh -ec 'mknod /null c 1 3; chown 70000:5 /null; echo made >/host/made'
	as_user bulkhead sandbox stop box
	as_user bulkhead sandbox start box
	assert_equal "$(as_user bulkhead sandbox exec box -- stat -c %u:%g:%t /null)" 70000:5:1
	as_user bulkhead sandbox cp box:/etc/hosts .
	assert_lines "$(stat -c %u made hosts)" $USER_ID $USER_ID
	as_user bulkhead sandbox snapshot box files --disk-only
	as_user bulkhead sandbox remove box

	as_user bulkhead sandbox create box --image files
	as_user bulkhead sandbox exec box -- sh -ec 'echo kept >/dev/shm/file'
	as_user bulkhead sandbox pause box
	as_user bulkhead sandbox fork box child
	assert_equal "$(as_user bulkhead sandbox exec child -- cat /dev/shm/file)" kept
	as_user bulkhead sandbox remove box child
}
