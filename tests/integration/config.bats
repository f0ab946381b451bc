# config.json as users write it, and the commands that describe it.
load lib/helpers

# refused PART...: create fails before any guest exists, and its error holds each part.
refused() {
	local part
	run -1 timeout 60 bulkhead --root "$STATE" create --bundle "$BUNDLE" c1
	for part; do
		assert_contains "$output" "$part"
	done
	nothing_is_left
}

# refused_with FILTER PART...: the same for the test's first config.json, after an edit.
refused_with() {
	[[ -f good.json ]] || cp "$BUNDLE/config.json" good.json
	jq "$1" good.json >"$BUNDLE/config.json"
	refused "${@:2}"
}

@test "a config.json with a bad value is refused, naming the file and the field" {
	bundle
	refused_with '.process.user.uid = "0"' 'config.json: line ' 'process.user.uid: expected a number'
	refused_with '.process.user.gid = 4294967296' config.json 'process.user.gid: 4294967296 is out of range'
	refused_with '.process.oomScoreAdj = 2000' 'config.json: process.oomScoreAdj: 2000 is out of range'
	refused_with '.process.args[1] = "a\u0000b"' config.json 'process.args' 'may not hold a NUL'
	refused_with '.mounts[1].options = "ro"' config.json 'mounts[1].options: expected an array'
	refused_with '.linux.resources.memory.swap = 1' 'without memory limit'
	refused_with '.linux.intelRdt = {}' 'config.json: linux.intelRdt is not supported'
	refused_with '.linux.seccomp.defaultAction = "SCMP_ACT_NOTIFY"' 'SCMP_ACT_NOTIFY is not supported'
}

@test "a config.json that is truncated, too large, too deep or not a file is refused" {
	bundle
	refused_with '.extra = reduce range(64) as $i (0; [.])' config.json 'extra: nested deeper than the limit of 64'
	head -c 100 good.json >"$BUNDLE/config.json"
	refused 'config.json: line ' 'it ends too soon'
	truncate -s 1T "$BUNDLE/config.json"
	refused 'config.json: larger than the limit of 16777216 bytes'
	rm "$BUNDLE/config.json"
	refused 'config.json not found'
	mkfifo "$BUNDLE/config.json"
	refused 'config.json: not a regular file'
}

# bats test_tags=kvm
@test "what spec writes runs, even when saved with a byte-order mark and CRLF" {
	bundle
	run -1 rt spec --bundle "$BUNDLE"
	assert_contains "$output" 'File config.json exists. Remove it first'
	rm "$BUNDLE/config.json"
	rt spec --bundle "$BUNDLE"
	spec '.process.terminal = false'
	shell 'hostname; touch /x'
	sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' "$BUNDLE/config.json"
	run -1 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" bulkhead 'touch: /x: Read-only file system'
}

@test "spec writes what runc's does, but for what newer releases changed" {
	local same='del(.ociVersion, .hostname, .process.capabilities.ambient) |
		.linux.namespaces |= (map(.type) - ["cgroup"] | sort)' flag
	for flag in --rootless=false --rootless; do
		rm -rf ours theirs
		mkdir ours theirs
		bulkhead spec -b ours "$flag"
		runc spec -b theirs "$flag"
		diff <(jq -S "$same" theirs/config.json) <(jq -S "$same" ours/config.json)
	done
}

@test "features leaves out what create refuses" {
	run -0 bulkhead features
	jq -e '.ociVersionMax == "1.3.0" and (.hooks | length) == 6 and .linux.cgroup.v2 and
		(.mountOptions | index("rro") and index("idmap")) and .linux.mountExtensions.idmap.enabled and
		(.linux.seccomp.actions | index("SCMP_ACT_ERRNO") and (index("SCMP_ACT_NOTIFY") | not)) and
		([.linux | .apparmor, .selinux, .intelRdt, .netDevices | .enabled] | any | not)' \
		<<<"$output"
}
