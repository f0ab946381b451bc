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
	echo $E2B_API_KEY >keys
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
