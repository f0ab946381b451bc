# bulkhead serve, with curl and with E2B's own SDK. The SDK's programs are in serve/.

load lib/helpers
load lib/sandbox
load lib/serve
load lib/user

setup_file() {
	bulkhead image pull --quiet --name base "docker-archive:$(fixture image_folder busybox)/image.tar" >/dev/null 3>&- 4>&-
}

teardown() {
	serve_teardown
}

# create JSON: prints the id.
create() {
	assert_contains "$(api POST /v2/sandboxes -d "$1")" '201 '
	jq -r .sandboxID answer
}

make_certificate() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
		-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem 2>/dev/null
}

# The rest of the test runs bulkhead as a user other than root. The wrapper keeps its pid.
become_user() {
	make_user
	user_setup
	DATA=$PLACE/home/.local/share/bulkhead RUNTIME=$PWD/as-user
	cat >as-user <<-END
		#!/bin/sh
		exec setpriv --reuid $USER_ID --regid $USER_ID --clear-groups env -u TMPDIR HOME=$PLACE/home $PLACE/prefix/bin/bulkhead "\$@"
	END
	chmod +x as-user
	install -m 644 "$(fixture image_folder busybox)/image.tar" .
	rt image pull --quiet --name base docker-archive:image.tar
}

# raw TEXT: prints the status line of the answer to those bytes.
raw() {
	printf '%b' "$1" | socat -t 20 - TCP:127.0.0.1:3000,shut-none | head -1
}

@test "serve needs a key, refuses by name, and keeps its front in a jail" {
	local key front
	run -1 rt serve --no-templates --keys /dev/null
	assert_contains "$output" 'has no key'
	start_server
	key=$E2B_API_KEY
	[[ $key =~ ^e2b_[0-9a-f]{40}$ ]]
	assert_contains "$(<greeting)" "can reach nothing"
	assert_contains "$(<greeting)" "--allow '*'"
	run -1 rt serve --no-templates --listen 127.0.0.1:0
	assert_contains "$output" 'another bulkhead serve'

	assert_equal "$(api GET /v2/sandboxes)" '200 []'
	assert_contains "$(E2B_API_KEY=e2b_00 api GET /v2/sandboxes)" '401 {"code":401'
	assert_contains "$(api GET /volumes)" '501 {"code":501,"message":"bulkhead does not support volumes"'
	assert_contains "$(api POST /v2/sandboxes -d '{"templateID": "base", "mcp": {}}')" 'does not support mcp'
	assert_contains "$(api POST /v2/sandboxes -d '{"templateID": "none"}')" '404 '
	assert_contains "$(api POST /v2/sandboxes -d '{"templateID": "base", "timeout": 86401}')" '400 '
	assert_contains "$(head -c 3000000 /dev/zero | api POST /v2/sandboxes -T -)" '413 '
	assert_contains "$(api GET /metrics)" 'bulkhead_sandboxes{state="running"} 0'
	assert_contains "$(raw 'POST /sandboxes HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n')" ' 400 '

	front=$(pid_of bulkhead-front)
	assert_equal "$(awk '/^(Uid|CapEff|Seccomp):/ { print $2 }' "/proc/$front/status" | xargs)" '2147483646 0000000000000000 2'
	assert_equal "$(ls -A "/proc/$front/root")$(grep -c : "/proc/$front/net/dev")" 1
	kill -KILL "$front"
	await is_gone "$front"
	assert_equal "$(api GET /v2/sandboxes)" '200 []'

	stop_server
	make_certificate
	run -1 rt serve --no-templates --tls-cert cert.pem --tls-key cert.pem
	assert_contains "$output" 'must be a certificate and its unencrypted key'
	start_server --tls-cert cert.pem --tls-key key.pem
	assert_equal "$E2B_API_URL $E2B_API_KEY" "https://127.0.0.1:3000 $key"
	assert_equal "$(api GET /v2/sandboxes --cacert cert.pem)" '200 []'
}

@test "E2B's SDKs run commands, move files and reach ports, over TLS" {
	make_certificate
	export NODE_EXTRA_CA_CERTS=$PWD/cert.pem
	start_server --audit audit.log --tls-cert cert.pem --tls-key key.pem
	sdk work.js
	(($(awk '/^VmHWM/ { print $2 }' "/proc/$(pid_of bulkhead-front)/status") < 20000))
	assert_equal "$(jq -r 'select(.action == "Start") | .args[-1]' audit.log | head -1)" 'id -un'
	assert_contains "$(jq -r 'select(.action == "Upload") | .path' audit.log)" /large
	assert_contains "$(jq -r 'select(.event == "request_refused") | .reason' audit.log)" 'invalid signature'
	assert_lacks "$(<audit.log)" "$E2B_API_KEY"
	assert_equal "$(<server.log)" ''
}

# bats test_tags=kvm
@test "E2B's SDK pauses, forks and snapshots what its key owns" {
	ip address replace 10.9.0.1/29 dev lo
	printf '\xef\xbb\xbf# ours\r\ne2b_aa \r\n\r\ne2b_bb' >keys
	start_server --keys keys --max-running 2 --allow 10.9.0.0/30
	E2B_API_KEY=e2b_aa OTHER_KEY=e2b_bb sdk life.js
	assert_equal "$(find "$DATA"/{drafts,sandboxes} -mindepth 1)" ''
	assert_equal "$(pgrep -P "$SERVER" -l)" "$(pid_of bulkhead-front) bulkhead-front"
}

# is_denied ID ADDRESS
is_denied() {
	jq -e --arg address "$2" '.sandbox.policy.deny | index($address)' "$DATA/sandboxes/$1/record.json"
}

@test "a user's sandboxes are kept from the host's new address, outlive serve, and time out without it" {
	local paused killed
	become_user
	start_server --allow 198.51.100.0/24
	paused=$(create '{"templateID": "base", "timeout": 3000, "autoPause": true}')
	ip address add 198.51.100.7/32 dev lo
	await is_denied "$paused" 198.51.100.7
	killed=$(create '{"templateID": "base", "timeout": 3000}')
	is_denied "$killed" 198.51.100.7
	stop_server KILL
	start_server
	assert_equal "$(api GET /v2/sandboxes | cut -c5- | jq -r '.[].state' | xargs)" 'running running'
	assert_equal "$(sandbox allow "$killed")" ''

	api POST "/sandboxes/$paused/timeout" -d '{"timeout": 5}'
	api POST "/sandboxes/$killed/timeout" -d '{"timeout": 5}'
	stop_server KILL
	await no_process_is_left
	is_in_state "$paused" paused
	start_server
	await test ! -e "$DATA/sandboxes/$killed"
	assert_contains "$(api GET "/sandboxes/$killed")" '404 {"code":404'
	assert_contains "$(api GET "/sandboxes/$paused")" '"state":"paused"'
}
