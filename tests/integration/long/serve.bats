# bulkhead serve with a very large file, and as a service.

load ../lib/helpers
load ../lib/sandbox
load ../lib/serve

setup_file() {
	bulkhead image pull --quiet --name base "docker-archive:$(fixture image_folder busybox)/image.tar" >/dev/null 3>&- 4>&-
}

teardown() {
	[[ ! -e /run/systemd/system/bulkhead-serve.service ]] || systemctl stop bulkhead-serve
	serve_teardown
}

peak_kib() {
	awk '/^VmHWM/ { print $2 }' "/proc/$1/status"
}

@test "an upload of 5 GB passes through in constant memory" {
	local pid
	start_server
	sdk upload.js "${UPLOAD_BYTES:-5000000000}"
	for pid in "$SERVER" "$(pid_of bulkhead-front)" "$(pid_of bulkhead-superv)"; do
		echo "# $(<"/proc/$pid/comm"): $(peak_kib "$pid") KiB" >&3
		(($(peak_kib "$pid") < 20000))
	done
}

# The unit as it is installed, but with this test's network, data folder and programs.
install_unit() {
	local units=/run/systemd/system prefix=$BULKHEAD_PREFIX
	install -Dm 644 -t "$units" "$prefix/lib/systemd/system/bulkhead-serve.service"
	install -Dm 644 /dev/stdin "$units/bulkhead-serve.service.d/test.conf" <<-END
		[Service]
		Environment="OPTIONS=--no-templates --ready 0 --cpus 1 --memory 256m"
		Environment=PATH=$PATH BULKHEAD_CONFIG=$BULKHEAD_CONFIG
		ExecSearchPath=$prefix/bin:/usr/bin
		NetworkNamespacePath=/proc/$$/ns/net
	END
	systemctl daemon-reload
}

# bats test_tags=lab
@test "the systemd unit serves once it has started, and its sandboxes outlive a restart" {
	local id
	export BULKHEAD_CONFIG=$PWD/config.json
	jq -n --arg here "$PWD" '{version: 1, data_dir: "\($here)/data", cache_dir: "\($here)/cache"}' >config.json
	setup_file
	install_unit
	systemctl start bulkhead-serve
	assert_equal "$(stat -c %a /run/bulkhead-serve.env)" 600
	# shellcheck disable=SC1091
	. /run/bulkhead-serve.env
	assert_contains "$(api POST /v2/sandboxes -d '{"templateID": "base", "timeout": 3000}')" '201 '
	id=$(jq -r .sandboxID answer)
	systemctl restart bulkhead-serve
	assert_contains "$(api GET "/sandboxes/$id")" '"state":"running"'
	assert_equal "$(inside "$id" 'echo alive')" alive
	assert_equal "$(api DELETE "/sandboxes/$id")" '204 '
}
