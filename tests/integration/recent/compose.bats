# A real Docker Compose. Debian 12 has only its retired first version, so hack/matrix runs this on later releases.
load ../lib/helpers
load ../lib/clients

setup_file() {
	start_docker
}

teardown() {
	remove_containers docker
	common_teardown
}

compose() {
	docker compose --project-name shop --progress quiet "$@" 3>&- 4>&-
}

run_project() {
	cat >compose.yaml <<-END
		x-common: &common
		  image: $IMAGE
		  runtime: $RUNTIME
		  pull_policy: never
		  init: true
		  volumes: [pages:/www]
		services:
		  web:
		    <<: *common
		    command: sh -c 'cat /run/secrets/greeting >/www/index.html; exec httpd -f -h /www'
		    secrets: [greeting]
		    healthcheck: {test: wget -qO- http://127.0.0.1/, interval: 1s, retries: 100}
		  client:
		    <<: *common
		    command: sh -c 'wget -qO- http://web/; echo visited >/www/log; exit 7'
		    depends_on: {web: {condition: service_healthy}}
		secrets: {greeting: {file: greeting}}
		volumes: {pages: {}}
	END
	echo hello >greeting
	try compose run --rm --no-TTY client </dev/null
	try compose exec --no-TTY web cat /www/log </dev/null
	compose restart web
	compose up --detach --wait web
	compose ps --format '{{.Service}} {{.State}} {{.Health}}'
	compose exec --no-TTY web cat /proc/sys/kernel/random/boot_id </dev/null >"$BATS_TEST_TMPDIR/boot.$RUNTIME"
	compose down --volumes
	docker ps --all --quiet
}

@test "a project's services wait for each other's health, share a volume and restart, as under runc" {
	same_as_runc run_project
	assert_contains "$output" $'client\nhello\n'
	assert_contains "$output" $'\nstatus 7\n'
	assert_contains "$output" $'visited\nstatus 0\nweb running healthy'
	assert_equal "$(<boot.runc)" "$(host_boot_id)"
	refute cmp -s boot.runc boot.bulkhead
}

join_by_shim() {
	docker_run -d --name web --memory 64m "$IMAGE" httpd -f -h /etc >/dev/null
	await docker exec web nc localhost 80 -e true
	docker_run -d --name mate --network container:web "$IMAGE" httpd -f -p 81 >/dev/null
	await docker exec web nc localhost 81 -e true
	docker_run --rm --pid container:web "$IMAGE" pidof httpd
	[[ $RUNTIME == runc ]] || assert_equal "$(pgrep -cx bulkhead-vm)" 1
	docker stats --no-stream --format '{{.MemUsage}}' web | sed 's/.* //'
	docker rm --force web
	docker exec mate nc localhost 81 -e true
	docker rm --force mate
}

@test "containers join one another under the shim, and stats shows a container's own limit, as under runc" {
	same_as_runc join_by_shim
	assert_lines "$output" 1 64MiB web mate
}
