# The sandboxes that bulkhead serve keeps ready.

load lib/helpers
load lib/sandbox
load lib/serve

setup_file() {
	bulkhead image pull --quiet --name base "docker-archive:$(fixture image_folder busybox)/image.tar" >/dev/null 3>&- 4>&-
}

teardown() {
	! mountpoint -q /proc/meminfo || umount /proc/meminfo
	rm -f /etc/bulkhead/denials.json
	serve_teardown
}

entries() {
	find "$DATA"/{drafts,sandboxes} -mindepth 1 -maxdepth 1 -printf '%f\n'
}

has_entries() {
	[[ $(entries) == "$1" ]]
}

@test "a ready sandbox is nobody's until a request takes it, and then outlives the server" {
	local id
	ip address replace 10.9.0.1/29 dev lo
	ip address replace 10.9.0.2/29 dev lo
	start_server --ready 1 --allow 10.9.0.0/30
	await has_ready 1
	id=$(entries)
	assert_equal "$(sandbox list --quiet)" ''
	sdk ready.js "$id"

	await has_ready 1
	stop_server KILL
	await has_entries "$id"
	assert_equal "$(pid_of bulkhead-superv | wc -l)" 1
	is_in_state "$id" running
}

@test "ready sandboxes yield to a changed policy, to a full host and to a stop" {
	local first
	start_server --ready 1
	await has_ready 1
	first=$(entries)
	echo '{"version": 1, "deny": ["a.test"]}' >/etc/bulkhead/denials.json
	await test ! -e "$DATA/sandboxes/$first"
	await has_ready 1

	sed 's/^MemAvailable:.*/MemAvailable: 400000 kB/' /proc/meminfo >meminfo
	mount --bind meminfo /proc/meminfo
	assert_contains "$(api POST /v2/sandboxes -d '{"templateID": "base"}')" '503 {"code":503,"message":"the host has too little free memory'
	await has_entries ''
	umount /proc/meminfo

	await has_ready 1
	stop_server
	assert_equal "$(entries)$(our_processes)$(<server.log)" ''
}
