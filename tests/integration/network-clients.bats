# The networks that Docker and Podman make.

load lib/helpers
load lib/clients

SERVER='mkdir /site; echo hello >/site/index.html; httpd -h /site; echo ready; exec sleep 9999'

setup_file() {
	ip link add outside up type bridge
	ip address add 10.8.0.1/32 dev outside
	daemon dns net-peer dns 10.8.0.1 upstream.test=192.0.2.7
	start_docker
}

teardown() {
	remove_containers docker
	common_teardown
}

is_ready() {
	[[ $("$1" logs "$2") == ready ]]
}

@test "Docker's networks work: names, published ports, connect and disconnect" {
	docker network create --subnet 10.7.0.0/24 first
	docker network create --subnet 10.7.1.0/24 --ipv6 --subnet fd07::/64 second
	RUNTIME=runc docker_run -d --name plain --network first --ip 10.7.0.8 "$IMAGE" sh -c "$SERVER"
	docker_run -d --name web --network first --dns 10.8.0.1 -p 10.8.0.1:8080:80 "$IMAGE" sh -c "$SERVER"
	await is_ready docker web

	assert_equal "$(curl -fsS http://10.8.0.1:8080/)" hello
	assert_equal "$(docker exec plain wget -qO- http://web/)" hello
	run -0 docker exec web sh -c 'wget -qO- http://plain/; nslookup -type=a upstream.test'
	assert_contains "$output" hello
	assert_contains "$output" 192.0.2.7

	docker network connect --ip 10.7.1.9 --ip6 fd07::9 second web
	await eval 'docker exec web ip address show eth1 | grep fd07::9'
	assert_equal "$(curl -fsS http://10.7.1.9/)" hello
	await eval '[[ -z $(ip -6 address show tentative to fd07::/64) ]]'
	assert_equal "$(timeout 30 curl -fsS 'http://[fd07::9]/')" hello
	docker network disconnect first web
	run -0 docker exec web ip -4 route
	assert_contains "$output" 'default via 10.7.1.1 dev eth1'
	assert_lacks "$output" eth0
}

@test "under Docker, a container has no network, the host's, or another's" {
	assert_equal "$(docker_run --rm --network none "$IMAGE" ls /sys/class/net)" lo

	docker_run -d --name host --network host "$IMAGE" sh -c "$SERVER"
	assert_equal "$(await curl -fsS http://10.8.0.1/)" hello

	docker_run -d --name owner "$IMAGE" sh -c "$SERVER"
	await is_ready docker owner
	run -0 docker_run --rm --network container:owner "$IMAGE" wget -qO- http://127.0.0.1/ http://10.8.0.1/
	assert_lines "$output" hello hello
}

@test "Podman publishes ports, also of a container that joins another" {
	mkdir -p "$DOCKER_CONFIG" # Podman insists on the file there
	echo '{}' >"$DOCKER_CONFIG/config.json"
	start_podman
	podman_run -d --name web -p 10.8.0.1:8081:80 -p 10.8.0.1:8082:82 "$IMAGE" sh -c "$SERVER"
	await is_ready podman web
	assert_equal "$(curl -fsS http://10.8.0.1:8081/)" hello
	podman_run -d --name member --network container:web "$IMAGE" sh -c "${SERVER/httpd/httpd -p 82}"
	assert_equal "$(await curl -fsS http://10.8.0.1:8082/)" hello
	podman rm --force --time=0 member
	remove_containers podman
}
