# A real dockerd, set up as docs/docker.md says.
load lib/helpers
load lib/clients

setup_file() {
	start_docker
}

teardown() {
	remove_containers docker
	common_teardown
}

@test "docker run carries stdin, stdout, stderr and the status, in a guest" {
	run -3 --separate-stderr docker_run --rm -i "$IMAGE" \
		sh -c 'cat; cat /proc/sys/kernel/random/boot_id; echo complaint >&2; exit 3' <<<typed
	assert_equal "${lines[0]}" typed
	[[ ${lines[1]} =~ ^[0-9a-f-]{36}$ && ${lines[1]} != "$(host_boot_id)" ]]
	assert_equal "$stderr" complaint
}

@test "docker tells a missing program from one that cannot run" {
	run -127 docker_run --rm "$IMAGE" absent
	run -126 docker_run --rm "$IMAGE" /etc/passwd
}

manage() {
	mkdir volume
	docker_run -d --name c1 --init -v "$PWD/volume:/volume" -e A=b -w /tmp -h box --memory 200m "$IMAGE" \
		sh -c 'trap "echo stopping; exit 4" TERM; echo started; sleep 1000 & wait' >/dev/null
	await eval 'docker logs c1 | grep -q started'
	try docker exec c1 sh -c 'echo $A $PWD; hostname; id; grep -E "^(CapEff|Seccomp):" /proc/self/status'
	try docker exec -u nobody c1 touch /denied
	try docker exec c1 absent | tail -n 1

	echo sent >sent
	docker cp sent c1:/sent
	try docker exec c1 sh -c 'cat /sent; echo made | tee /volume/made >/made; rm /etc/group'
	docker cp c1:/made made
	cat made volume/made
	docker diff c1 | sort

	docker pause c1
	docker inspect --format '{{.State.Status}}' c1
	docker unpause c1
	docker update --memory 300m --memory-swap 300m c1
	docker top c1 | grep -o 'echo started' | uniq
	docker stop --time 100 c1
	docker inspect --format '{{.State.Status}} {{.State.ExitCode}}' c1
	docker logs c1

	docker start c1
	try docker exec c1 cat /made
	docker rm --force c1
}

@test "exec, cp, diff, pause, update, top, stop and restart work as under runc" {
	same_as_runc manage
}

@test "docker run -it can be detached from and attached to again" {
	run -0 drive --terminal 'expect:/ # ' 'send:kept=yes; echo se""t\n' expect:set 'send:\x10\x11' -- \
		docker run -it --name c1 --runtime bulkhead "$IMAGE" sh
	run -8 drive --terminal 'send:echo $kept.; exit 8\n' expect:yes. -- docker attach c1
}

# bats test_tags=kvm
@test "containers on a user network find each other by name, and a published port answers" {
	docker network create --subnet 10.78.0.0/24 private
	docker_run -d --name web --network private -p 127.0.0.1:8080:80 "$IMAGE" \
		sh -c 'echo served >/tmp/index.html; httpd -f -h /tmp'
	await curl -sf --noproxy '*' --max-time 10 -o page http://127.0.0.1:8080/
	assert_equal "$(<page)" served
	run -0 docker_run --rm --network private "$IMAGE" wget -qO- http://web/
	assert_equal "$output" served
}

@test "image pull takes an image from the daemon" {
	assert_equal "$(bulkhead image pull --quiet "docker-daemon:$IMAGE")" "$IMAGE"
	assert_equal "$(bulkhead image list --format json | jq -r '.[].digest')" "$(docker image inspect --format '{{.Id}}' "$IMAGE")"
}

@test "bulkhead ps and events find a container by the start of its id, also when the shim runs it" {
	local id
	id=$(docker_run -d --network none "$IMAGE" sleep 4242)
	bulkhead ps "${id:0:12}" | grep 'sleep 4242'
	ctr -n moby images import "$(image_archive busybox)"
	ctr -n moby run -d --runtime io.containerd.bulkhead.v2 --cgroup "$CGROUP/by-shim" --memory-limit $((64 << 20)) \
		"$IMAGE" by-shim sleep 4343 3>&- 4>&-
	run bash -c 'bulkhead ps by-s; bulkhead events --stats by-s | jq .data.memory.usage.limit'
	ctr -n moby tasks delete --force by-shim
	ctr -n moby containers delete by-shim
	assert_contains "$output" $'sleep 4343\n'$((64 << 20))
}
