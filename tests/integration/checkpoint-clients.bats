# Checkpoint and restore as Docker, Podman and containerd ask for them.
# shellcheck disable=SC2016

load lib/helpers
load lib/clients
load lib/shim

# It counts SIGUSR1, and serves the count.
COUNTER='n=0; trap "n=\$((n + 1)); echo \$n >/dev/shm/index.html; echo count \$n" USR1
	httpd -p 80 -h /dev/shm; echo ready; while :; do sleep 100000 & wait $!; kill $!; done'

setup_file() {
	mount_clients
	mkdir -p /etc/docker
	jq -n --arg path "$BULKHEAD_PREFIX/bin/bulkhead" '{experimental: true, runtimes: {bulkhead: {$path}}}' \
		>/etc/docker/daemon.json
	start_docker
	start_podman
	ctr images import "$(image_archive busybox)"
}

teardown() {
	local id
	remove_containers docker
	DOCKER_CONFIG='' remove_containers podman
	for id in $(ctr tasks list --quiet); do
		ctr tasks delete --force "$id"
	done
	assert_no_shim_left
}

# logs ENGINE TEXT
logs() {
	"$1" logs counter | grep -qx "$2"
}

# count ENGINE EXPECTED
count() {
	"$1" kill --signal USR1 counter
	await logs "$1" "count $2"
}

@test "docker checkpoint create, and docker start --checkpoint" {
	# Docker 28 needs the pid before the restore, which containerd's shim for runc cannot tell it.
	(($(docker version --format '{{.Server.Version}}' | cut -d. -f1) < 28)) || RUNTIME=io.containerd.bulkhead.v2
	docker_run --detach --name counter --volume /data "$IMAGE" sh -c "$COUNTER"
	await logs docker ready
	count docker 1
	docker checkpoint create counter first
	# Docker asks only runc's shim to end the container.
	[[ $RUNTIME == bulkhead ]] || docker kill counter
	await eval '[[ $(docker inspect --format "{{.State.Status}}" counter) == exited ]]'
	# Docker cannot upload the checkpoint until containerd has collected its own copy.
	await eval '[[ $(docker start --checkpoint first counter 2>&1 | tee started) != *"already exists"* ]]'
	assert_equal "$(<started)" ""
	count docker 2
	assert_equal "$(curl -sS "$(docker inspect --format '{{.NetworkSettings.IPAddress}}' counter)")" 2
	run -0 docker exec counter sh -c 'touch /data/new; grep Seccomp: /proc/1/status; wc -c </proc/keys; touch /proc/sys/vm 2>&1 || :'
	assert_lines "$output" $'Seccomp:\t2' 0 'touch: /proc/sys/vm: Read-only file system'
}

@test "podman container checkpoint, and restore" {
	unset DOCKER_CONFIG
	podman_run --detach --name counter "$IMAGE" sh -c "$COUNTER"
	await logs podman ready
	count podman 1
	podman container checkpoint counter 3>&- 4>&-
	podman container restore counter 3>&- 4>&-
	count podman 2
}

@test "the shim checkpoints a task that goes on, and restores it as another" {
	served() {
		[[ $(ctr tasks exec --exec-id "exec-$RANDOM" "$1" wget -qO- 127.0.0.1 </dev/null) == "$2" ]]
	}
	ctr run --detach --runtime io.containerd.bulkhead.v2 --cgroup "$CGROUP/$BATS_SUITE_TEST_NUMBER.shim" \
		--log-uri "file://$PWD/log" "$IMAGE" first sh -c "$COUNTER" 3>&- 4>&-
	await_line log '^ready'
	ctr tasks kill --signal USR1 first
	await_line log '^count 1'
	ctr containers checkpoint --task --image --rw first saved
	served first 1
	ctr tasks delete --force first

	ctr containers restore --live second saved </dev/null &>/dev/null 3>&- 4>&- &
	await eval 'ctr tasks list | grep -q "^second .* RUNNING"'
	ctr tasks kill --signal USR1 second
	await served second 2
}

@test "ctr tasks checkpoint stores an image in containerd" {
	ctr run --detach --null-io --runtime io.containerd.bulkhead.v2 --cgroup "$CGROUP/$BATS_SUITE_TEST_NUMBER.shim" \
		"$IMAGE" third sleep 100000 3>&- 4>&-
	name=$(ctr tasks checkpoint third)
	index=$(ctr images list | awk -v name="$name" '$1 == name { print $3 }')
	archive=$(ctr content get "$index" | jq -r '.manifests[] | select(.mediaType | contains("criu")).digest')
	assert_contains "$(ctr content get "$archive" | tar -t)" bulkhead/manifest.json
	ctr tasks list | grep -q "^third .* RUNNING"
}
