# Docker's builds, once bulkhead is its default runtime.
load lib/helpers
load lib/clients

DROP_IN=/etc/systemd/system/docker.service.d/50-bulkhead.conf

setup_file() {
	mkdir -p /etc/bulkhead/policies
	jq -n --arg audit "$SCRATCH/audit" '{version: 1, $audit}' >/etc/bulkhead/policies/closed.json
	start_docker
}

# As systemd would, with the drop-in's environment.
restart_docker() {
	local environment
	read -ra environment < <(sed -n 's/^Environment=//p' "$DROP_IN")
	stop_daemon dockerd
	daemon dockerd env "${environment[@]}" dockerd --containerd /run/containerd/containerd.sock
	await_daemon dockerd docker version
}

@test "setup --default puts both builders' steps in guests, and check says when they are not" {
	local builder settings
	bulkhead setup docker --policy closed --write
	settings=$(jq '."default-runtime" = "bulkhead-closed"' /etc/docker/daemon.json)
	echo "$settings" >/etc/docker/daemon.json
	run -1 bulkhead check
	assert_contains "$output" "builds are not covered, and run on the host's kernel"
	run -0 bulkhead setup docker
	assert_contains "$output" 'builds are not covered'

	bulkhead setup docker --default --write
	run -1 bulkhead check
	assert_contains "$output" 'builds are not covered until dockerd restarts'
	restart_docker
	run -0 bulkhead check
	assert_contains "$output" 'docker build'

	for builder in 0 1; do
		printf 'FROM %s\nRUN echo builder-%s; cat /proc/sys/kernel/random/boot_id >/id\n' "$IMAGE" $builder >Dockerfile
		DOCKER_BUILDKIT=$builder docker build --tag built .
		run -0 docker run --rm --runtime runc built cat /id
		[[ $output =~ ^[0-9a-f-]{36}$ && $output != "$(host_boot_id)" ]]
		grep "builder-$builder" "$SCRATCH/audit"
	done
}
