# How Docker and Podman choose a policy, as docs/policy.md says.
load lib/helpers
load lib/clients

setup_file() {
	mkdir -p /etc/bulkhead/policies /etc/docker
	jq -n --arg audit "$SCRATCH/audit" '{version: 1, $audit}' >/etc/bulkhead/policies/closed.json
	start_podman
	start_docker
}

teardown() {
	remove_containers docker
	remove_containers podman
	common_teardown
}

knows_runtime() {
	[[ $(docker info --format '{{json .Runtimes}}') == *\"$1\"* ]]
}

@test "a Docker runtime chooses a policy, under which a published port still answers" {
	bulkhead setup docker --policy closed --write
	kill -HUP "$(<"$SCRATCH/dockerd.pid")"
	await knows_runtime bulkhead-closed
	RUNTIME=bulkhead-closed docker_run -d -p 127.0.0.1:8080:80 "$IMAGE" \
		sh -c 'nslookup docker.example 127.0.0.53; echo served >/tmp/index.html; httpd -f -h /tmp'
	await curl -sf --noproxy '*' --max-time 10 -o page http://127.0.0.1:8080/
	assert_equal "$(<page)" served
	await_line "$SCRATCH/audit" '"lookup_refused","host":"docker.example"'
}

@test "Podman chooses a policy by a runtime, which it remembers, or by an annotation" {
	unset DOCKER_CONFIG # Podman reads it too
	bulkhead setup podman --policy closed --write
	podman --runtime bulkhead-closed create --name later --cgroup-parent "$CGROUP/podman" "$IMAGE" \
		nslookup runtime.example 127.0.0.53
	run -1 podman start --attach later 3>&- 4>&-
	run -1 podman_run --annotation io.bulkhead.policy=closed "$IMAGE" nslookup annotation.example 127.0.0.53
	await_line "$SCRATCH/audit" '"lookup_refused","host":"runtime.example"'
	await_line "$SCRATCH/audit" '"lookup_refused","host":"annotation.example"'
}
