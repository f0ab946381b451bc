# Two replicas of bulkhead serve, each with a data folder of its own. long/ has them under Kubernetes.

load lib/helpers
load lib/sandbox
load lib/serve

# on N COMMAND...: runs it with the settings of that replica.
on() {
	BULKHEAD_CONFIG=$PWD/$1/config.json "${@:2}"
}

make_replica() {
	mkdir "$1"
	jq --arg data "$PWD/$1/data" '.data_dir = $data' /etc/bulkhead/config.json >"$1/config.json"
	on "$1" rt image pull --quiet --name base "docker-archive:$(fixture image_folder busybox)/image.tar"
}

# start_replica N [OPTION...]: it serves on port 300N, and the variables then point there.
start_replica() {
	on "$1" start_server --listen "127.0.0.1:300$1" --replica "$1" --peers peers --peer-secret secret --keys keys "${@:2}"
	REPLICAS[$1]=$SERVER SERVER=''
}

stop_replica() {
	kill -KILL "${REPLICAS[$1]}" || true
	wait "${REPLICAS[$1]}" || true
	unset "REPLICAS[$1]"
}

setup() {
	common_setup
	REPLICAS=()
	export E2B_API_KEY=e2b_aa
	export BUILDER_KEY=e2b_b0 # whose CRC picks replica 0
	printf '%s\n' $E2B_API_KEY $BUILDER_KEY >keys
	openssl rand -hex 32 >secret
	printf '0 localhost:3100\n1 127.0.0.1:3101\n' >peers
	make_replica 0
	make_replica 1
}

teardown() {
	local number
	for number in "${!REPLICAS[@]}"; do
		stop_replica "$number"
	done
	on 0 remove_sandboxes
	on 1 remove_sandboxes
	serve_teardown
}

@test "two replicas serve each other's sandboxes, and the loss of one is plain to see" {
	local front
	start_replica 1 --max-running 1 --audit audit.log
	start_replica 0 --max-running 1
	FAR_URL=http://127.0.0.1:3001 FAR_PID=${REPLICAS[1]} sdk replicas.js
	front=$(pgrep -P "${REPLICAS[0]}" bulkhead-front)
	(($(awk '/^VmHWM/ { print $2 }' "/proc/$front/status") < 24000))
	assert_equal "$(grep -c : "/proc/$front/net/dev")" 1
	assert_equal "$(jq -r 'select(.action == "Upload") | .path' audit.log | head -1)" /large

	stop_replica 1
	start_replica 1
	sdk replicas-built.js
	assert_equal "$(E2B_API_URL=http://127.0.0.1:3000 api GET /v2/sandboxes | cut -c5- | jq -r '.[].state' | xargs)" 'running running'
	assert_equal "$(<server.log)" ''
}

@test "replicas follow their file, and talk only to those that it names and that have the secret" {
	local id=iaaaaaaaaaaaaaaaaaaaaaaa
	run -1 rt serve --no-templates --replica 0
	assert_contains "$output" 'give --replica, --peers and --peer-secret together'
	run -1 rt serve --no-templates --replica 2 --peers peers --peer-secret secret --keys keys
	assert_contains "$output" 'add a line for this replica'

	start_replica 1
	start_replica 0
	assert_contains "$(api GET "/sandboxes/${id}1")" '404 '
	assert_contains "$(api GET "/sandboxes/${id}2")" '503 {"code":503,"message":"replica 2 cannot be reached: it is not among'
	echo '2 127.0.0.1:3101' >>peers
	assert_contains "$(api GET /v2/sandboxes)" 'replica 2 cannot be reached: another replica has the address'
	echo '0 localhost:3100' >peers
	assert_equal "$(api GET /v2/sandboxes)" '200 []'

	stop_replica 1
	echo '1 127.0.0.1:3101' >>peers
	openssl rand -hex 32 >secret
	start_replica 1
	assert_contains "$(api GET /v2/sandboxes)" 'replica 0 cannot be reached: TLS has failed'
	echo nonsense >peers
	assert_contains "$(api GET /v2/sandboxes)" '503 '
	assert_contains "$(<server.log)" 'line 1: expected a number'
}

# shake_hands [SECRET]: prints what replica 1 says to a TLS client, with that secret or with none.
shake_hands() {
	local psk=()
	[[ -z ${1-} ]] || psk=(-psk_identity bulkhead -psk "$(printf %s "$1" | sha256sum | cut -d' ' -f1)")
	printf garbage | openssl s_client -quiet -connect 127.0.0.1:3101 "${psk[@]}" 2>/dev/null | od -An -tx1
}

@test "a tenant's key is worth nothing between replicas, and neither is a certificate" {
	local impostor
	openssl rand -hex 32 | tee -a keys >reused
	run -1 rt serve --no-templates --replica 0 --peers peers --peer-secret reused --keys keys
	assert_contains "$output" "is a tenant's key too"

	start_replica 1
	[[ -n $(shake_hands "$(<secret)") ]]
	assert_equal "$(shake_hands "$E2B_API_KEY")$(shake_hands)" ''
	run ! curl -sS -H "X-API-Key: $E2B_API_KEY" http://127.0.0.1:3101/v2/sandboxes
	assert_contains "$(E2B_API_KEY=$(<secret) api GET /v2/sandboxes)" '401 '

	openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout tls.key -out tls.crt 2>/dev/null
	openssl s_server -accept 127.0.0.1:3100 -naccept 1 -rev -cert tls.crt -key tls.key >heard 2>&1 3>&- 4>&- &
	impostor=$!
	await grep -q ACCEPT heard
	assert_contains "$(api GET /v2/sandboxes)" 'replica 0 cannot be reached: TLS has failed'
	wait "$impostor"
}
