# A real Podman, set up as docs/docker.md says.
load lib/helpers
load lib/clients

setup_file() {
	start_podman
}

teardown() {
	podman pod rm --all --force --time 0 >/dev/null
	remove_containers podman
	common_teardown
}

@test "podman run carries stdin, stdout, stderr and the status, in a guest" {
	run -3 --separate-stderr podman_run --rm -i "$IMAGE" \
		sh -c 'cat; cat /proc/sys/kernel/random/boot_id; echo complaint >&2; exit 3' <<<typed
	assert_equal "${lines[0]}" typed
	[[ ${lines[1]} =~ ^[0-9a-f-]{36}$ && ${lines[1]} != "$(host_boot_id)" ]]
	assert_equal "$stderr" complaint
}

@test "podman tells a missing program from one that cannot run" {
	run -127 podman_run --rm "$IMAGE" absent
	run -126 podman_run --rm "$IMAGE" /etc/passwd
}

manage() {
	podman_run -d --name c1 -e A=b -h box -p 8080:80 "$IMAGE" \
		sh -c 'trap "echo stopping; exit 4" TERM; echo served >/tmp/index.html; httpd -f -h /tmp & wait' >/dev/null
	await curl -sf --noproxy '*' --max-time 10 http://127.0.0.1:8080/
	try podman exec c1 sh -c 'echo $A; hostname; id; grep -E "^(CapEff|Seccomp):" /proc/self/status; exit 3'
	try podman exec c1 absent | tail -n 1
	drive --terminal 'expect:/ # ' 'send:exit 0\n' -- podman exec -it c1 sh >/dev/null
	podman pause c1 >/dev/null
	podman inspect --format '{{.State.Status}}' c1
	podman unpause c1 >/dev/null
	podman stop --time 100 c1
	podman inspect --format '{{.State.Status}} {{.State.ExitCode}}' c1
	podman logs c1
	podman rm c1 >/dev/null
}

@test "exec, a published port, pause and stop work as under runc" {
	same_as_runc manage
}

# Podman 4 writes the pod's name into each member's spec. Podman 5 only gives the path of the infra
# container's UTS namespace, as `--uts ns:` does. The pod gets no cgroup of its own, since on cgroup v2
# without systemd Podman 4.3 denies that cgroup every device, under any runtime.
pod_names() {
	local pid
	podman --runtime "$RUNTIME" pod create --name team --infra-name infra --infra-image "$IMAGE" --infra-command 'sleep 100000' \
		--network none --cgroup-parent "$CGROUP/podman" --share-parent=false >/dev/null
	podman_run --rm --pod team "$IMAGE" hostname
	podman_run -d --pod team --name web "$IMAGE" httpd -f -h /etc >/dev/null
	await podman exec web nc localhost 80 -e true
	podman_run --rm --pod team --pid container:web "$IMAGE" sh -c 'pidof httpd; nc localhost 80 -e true; echo $?'
	[[ $RUNTIME == runc ]] || assert_equal "$(pgrep -cx bulkhead-vm)" 1
	pid=$(podman inspect --format '{{.State.Pid}}' infra)
	podman_run --rm --network none --uts "ns:/proc/$pid/ns/uts" "$IMAGE" hostname
	podman pod rm --force --time 0 team >/dev/null
}

@test "the members of a pod get its name, and share its guest, as under runc" {
	same_as_runc pod_names
	assert_lines "$output" team 1 0 team
}

@test "bulkhead ps lists a container's processes, by the start of its id" {
	local id
	id=$(podman_run -d --network none "$IMAGE" sh -c 'sleep 4242 & wait')
	await eval 'podman exec "$id" ps | grep -E "root +(\{busybox\} )?sleep 4242"'
	bulkhead ps "${id:0:12}" | grep -E '[0-9] +sleep 4242'
}

@test "podman cp copies to and from the container, and never touches the host's files" {
	mkdir volume
	echo host >twin
	echo host >host-only
	echo sent >sent
	podman_run -d --name c1 -v "$PWD/volume:/volume" "$IMAGE" sleep 100000
	podman exec c1 sh -c "mkdir -p $PWD && echo container >$PWD/twin && ln -s /../..$PWD /link"

	podman cp "c1:$PWD/twin" fetched
	assert_equal "$(<fetched)" container
	refute -125 podman cp "c1:$PWD/host-only" leaked
	refute -125 podman cp c1:/link/host-only leaked
	podman cp sent "c1:$PWD/twin"
	podman cp sent c1:/link/through-link
	podman cp sent c1:/volume/

	assert_equal "$(<twin)" host
	[[ ! -e leaked && ! -e through-link ]]
	assert_lines "$(podman exec c1 cat "$PWD"/{twin,through-link} /volume/sent)" sent sent sent
	cmp sent volume/sent
}
