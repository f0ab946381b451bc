# The manual's example, as its pod.yaml has it. hack/pods example makes the image and runs this.
load ../lib/helpers
load ../lib/clients
load ../lib/kubernetes

setup_file() {
	have_kubernetes || fail "fetching Kubernetes takes micromamba"
	start_kubernetes "${INTERPRETER_IMAGE:?run this with hack/pods example}"
	kubectl create --dry-run=client --output json -f "$TOP/docs/examples/interpreter/pod.yaml" |
		jq '.spec.nodeName = "node1"' | kubectl create -f -
	await_ready interpreter
	forward interpreter 8000
}

teardown() {
	:
}

# execute CODE [TIMEOUT]
execute() {
	jq -n --arg code "$1" --argjson timeout_s "${2:-120}" '{$code, $timeout_s}' |
		curl --silent --noproxy '*' --json @- 127.0.0.1:8000/execute
}

@test "code runs in a kernel that keeps its variables" {
	assert_equal "$(execute 'x = 6; print("hello")' | jq -r .stdout)" hello
	assert_equal "$(execute 'x * 7')" '{"stdout":"","stderr":"","value":"42","error":null}'
	assert_equal "$(execute '1 / 0' | jq -r .error)" "ZeroDivisionError: division by zero"
}

@test "it runs as nobody, on a read-only root, under a kernel of its own" {
	run -0 execute 'import os; print(os.getuid(), open("/proc/sys/kernel/random/boot_id").read()); open("/file", "w")'
	assert_contains "$output" '"stdout":"65534 '
	assert_lacks "$output" "$(host_boot_id)"
	assert_contains "$output" "Read-only file system"
}

@test "code that never ends or that crashes costs only its kernel" {
	assert_contains "$(execute 'while True: pass' 2)" "the kernel timed out"
	assert_contains "$(execute 'import os; os._exit(1)')" "the kernel died"
	assert_equal "$(execute '1 + 1' | jq -r .value)" 2
	assert_equal "$(field interpreter '.status.containerStatuses[0].restartCount')" 0
}
