# The headers that a tenant of bulkhead serve has the gate set. The server is in this file's namespace.

load lib/helpers
load lib/sandbox
load lib/serve

teardown() {
	serve_teardown
}

@test "a tenant's headers reach their host, outlive the server, and are in no guest, snapshot or log" {
	local options=(--policy policy.json --audit audit.log --keys keys)
	pull_fixture python
	prepare_site
	printf 'e2b_%s\n' aa bb >keys
	echo operators-own >secret
	jq -n --arg path "$PWD/secret" '{version: 1, allow: ["api.test", "*.wild.test", "operators.test"],
		secrets: [{host: "operators.test", header: "X-Key", from_file: $path}]}' >policy.json
	start_server "${options[@]}"
	E2B_API_KEY=e2b_aa OTHER_KEY=e2b_bb sdk rules.js
	refute grep -rqF -e hush- -e operators-own audit.log server.log "$DATA/images/served"* "$DATA"/sandboxes/*/{disk,machine,memory}-*

	stop_server KILL
	start_server "${options[@]}"
	E2B_API_KEY=e2b_aa sdk rules.js resume
}
