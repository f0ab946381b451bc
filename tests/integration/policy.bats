# Installed policies, the administrator's denials, and `policy check`.

load lib/helpers

setup() {
	common_setup
	mkdir -p /etc/bulkhead/policies
}

teardown() {
	rm -rf /etc/bulkhead/{policies,denials.json}
	common_teardown
}

# policy NAME JQ-OBJECT: installs it.
policy() {
	jq -n --arg here "$PWD" "{version: 1} + $2" >"/etc/bulkhead/policies/$1.json"
}

denials() {
	jq -n --arg here "$PWD" "{version: 1} + $1" >/etc/bulkhead/denials.json
}

annotate() {
	spec --arg name "$1" '.annotations["io.bulkhead.policy"] = $name'
}

@test "policy check shows a policy as it was understood, and explains decisions" {
	printf '\xef\xbb\xbf{"version": 1,\r\n"allow": ["HTTPS://Pkg.Example./simple/", "*.a.example"]}\r\n' >saved.json
	denials '{deny: ["bad.a.example"], deny_paths: [$here]}'
	run -0 bulkhead policy check saved.json
	assert_contains "$output" $'saved.json is valid\n  allow     pkg.example:443\n'

	run -0 bulkhead policy check saved.json --host X.a.example:22 --path src/main.c
	assert_contains "$output" 'x.a.example:22: allowed: allowed by the rule "*.a.example" of saved.json'
	run -2 bulkhead policy check saved.json --host pkg.example:80 --host bad.a.example --path a/.git/hooks/x --share .
	assert_lines "$output" \
		'pkg.example:80: refused: no rule allows it: add "pkg.example:80" to "allow" in saved.json' \
		'bad.a.example:443: refused: denied by the rule "bad.a.example" of /etc/bulkhead/denials.json' \
		"$PWD: refused: $PWD is in \"deny_paths\" of /etc/bulkhead/denials.json" \
		'a/.git/hooks/x: refused: protected by the pattern ".git/hooks"'
	run -2 bulkhead policy check saved.json --path .config --path a/HEAD
	assert_lines "$output" '.config: allowed: no pattern protects it' \
		'a/HEAD: refused: a file of that name could lead git to another config'
	run -2 bulkhead policy check saved.json --host pkg.example --address 10.0.0.1
	assert_contains "$output" 'private or loopback'
}

@test "a policy that is missing or wrong stops the start, naming the line and the key" {
	bundle
	run -1 rt --policy absent run --bundle "$BUNDLE" c1
	assert_contains "$output" 'no policy "absent" is installed'
	policy wrong '{allow: ["a.example", "b..example"]}'
	annotate wrong
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'policies/wrong.json: line 5: allow: "b..example"'
	annotate ../config
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" "io.bulkhead.policy: a policy's name has"
}

@test "a guest is never shown a denied path or a secret's file, nor given the audit log in its root" {
	bundle
	mkdir keys && echo token >keys/token
	bind_mount keys /keys ro
	policy secret '{secrets: [{host: "a.example", header: "X-Key", from_file: "\($here)/keys/token"}]}'
	run -1 rt --policy secret run --bundle "$BUNDLE" c1
	assert_contains "$output" 'the guest could read the secret'
	policy logged '{audit: "\($here)/bundle/rootfs/log"}'
	run -1 rt --policy logged run --bundle "$BUNDLE" c1
	assert_contains "$output" 'the guest could write the audit log'
	denials '{deny_paths: ["\($here)/keys/token"]}'
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" "$PWD/keys cannot be shared"
	run -125 rt "do" --workspace keys true
	assert_contains "$output" "$PWD/keys cannot be shared"
}

# bats test_tags=kvm
@test "an annotation and an update only tighten the operator's policy, and violations reach events" {
	policy operator '{allow: ["a.example"], limits: {pids: 30}, audit: "\($here)/audit"}'
	policy tenant '{allow: ["a.example", "b.example"], limits: {pids: 99, memory_mib: 100}}'
	settings '.policy = "operator"'
	bundle
	echo 'nameserver 127.0.0.53' >"$ROOTFS/etc/resolv.conf"
	spec '.mounts += [{destination: "/sys/fs/cgroup", type: "cgroup", source: "cgroup"}]'
	annotate tenant
	launch c1
	rt events --interval 1h c1 >reported &
	rt update --pids-limit -1 --memory 1g --memory-swap 1g c1
	run -1 rt exec c1 sh -c 'cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/memory.max; nslookup b.example >/dev/null'
	assert_lines "$output" 30 $((100 << 20))
	await_line reported violation
	rt delete --force c1
	wait $!

	assert_equal "$(jq -r '"\(.id) \(.data.event) \(.data.host)"' reported | uniq)" 'c1 lookup_refused b.example'
	assert_lines "$(jq -r '"\(.event) \(.args[0] // .status // .host)"' audit | uniq)" \
		'start sleep' 'exec sh' 'lookup_refused b.example' 'exit 1' 'exit 137'
	assert_contains "$(jq -r .reason audit)" 'add "b.example" to "allow" in /etc/bulkhead/policies/operator.json'
}

@test "check finds a policy or denials that would stop every start" {
	settings '.policy = "checked"'
	run -1 bulkhead check
	assert_contains "$output" 'no policy "checked" is installed'
	policy checked '{}'
	run -0 bulkhead check
	run -0 bulkhead --policy checked policy check
	assert_contains "$output" 'checked.json is valid'

	ln -sf /moved/away.json /etc/bulkhead/denials.json
	run -1 bulkhead check
	assert_contains "$output" 'open /etc/bulkhead/denials.json'
}

@test "a guest cannot rewrite the files by which the gate finds names after a restart" {
	policy closed '{}'
	bundle
	annotate closed
	touch resolv.conf hosts
	bind_mount resolv.conf /etc/resolv.conf rw
	bind_mount hosts /etc/hosts
	add_capabilities CAP_SYS_ADMIN
	shell 'for file in /etc/resolv.conf /etc/hosts; do mount -o remount,bind,rw $file; echo changed >$file; done'
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'Read-only file system'
	[[ ! -s resolv.conf && ! -s hosts ]]
}

@test "an annotation chooses a policy with secrets only if the policy says so" {
	local secret='secrets: [{host: "a.example", header: "X-Key", from_file: "\($here)/token", placeholder_env: "KEY"}]'
	echo token >token
	bundle
	shell 'echo $KEY'
	annotate team
	policy team "{$secret, audit: \"\\(\$here)/audit\"}"
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'has secrets, so only the operator can choose it'
	assert_contains "$output" '"allow_annotation": true in /etc/bulkhead/policies/team.json'
	[[ ! -e audit ]]
	run -0 rt --policy team run --bundle "$BUNDLE" c1
	assert_equal "$output" bulkhead-placeholder

	policy team "{$secret, allow_annotation: true}"
	run -0 rt run --bundle "$BUNDLE" c1
	assert_equal "$output" bulkhead-placeholder
	policy team '{allow_annotation: false}'
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'only the operator can choose it'
}

@test "an annotation's generous limits raise neither the default memory nor a limit in unified" {
	policy generous '{limits: {memory_mib: 4096, pids: 999}}'
	settings '.default_memory_mib = 128'
	bundle
	annotate generous
	spec '.mounts += [{destination: "/sys/fs/cgroup", type: "cgroup", source: "cgroup"}] |
		.linux.resources.unified = {"pids.max": "20", "memory.max": "max"}'
	args cat /sys/fs/cgroup/{memory,pids}.max
	run -0 --separate-stderr rt run --bundle "$BUNDLE" c1
	assert_lines "$output" $((128 << 20)) 20
}

# only_mount TYPE SOURCE OPTION...: makes it the one mount at /shown.
only_mount() {
	spec --arg type "$1" --arg source "$2" --arg options "${*:3}" \
		'del(.mounts[] | select(.destination == "/shown")) |
		.mounts += [{$type, $source, destination: "/shown", options: ($options | split(" "))}]'
}

assert_denied() {
	only_mount "$@"
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" "$PWD/keys is in \"deny_paths\""
}

@test "no overlay, other file system or mount of the host's shows a denied path" {
	mkdir -p keys/inner 'open:1' open2 upper work alias outer/merged
	touch keys/token open:1/one open2/two
	ln -s keys link
	denials '{deny_paths: ["\($here)/keys"]}'
	bundle
	shell 'ls /shown; touch /shown/new'
	assert_denied overlay overlay "lowerdir=$PWD/open2:$PWD/keys"
	assert_denied overlay overlay 'lowerdir=../open2:../li\nk'
	assert_denied overlay overlay lowerdir+=../open2 datadir+=../keys/inner
	assert_denied overlay overlay lowerdir=../open2 upperdir=../keys workdir=../work
	only_mount ext4 "$PWD/disk" ro
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'a file system of type "ext4" could show a path that /etc/bulkhead/denials.json hides'

	mount --bind keys/inner alias
	mount -t overlay -o "lowerdir=$PWD/open2:$PWD/keys" overlay outer/merged
	assert_denied bind "$PWD/alias" bind
	assert_denied bind "$PWD/outer" rbind
	umount alias outer/merged

	# The denied path is the bind this time. One that only lies in a denied folder does not count.
	mount --bind outer/merged keys
	assert_denied bind "$PWD/outer" bind
	umount keys
	mount --bind open2 keys/inner

	only_mount overlay overlay 'lowerdir=../open\:1:../open2' "upperdir=$PWD/upper" workdir=../work
	run -0 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" one two
	[[ -e upper/new ]]
	umount keys/inner
}

@test "a source that turns into a link to a denied path during the start is not mounted" {
	local status=0 trusted=/etc/ssl/certs/ca-certificates.crt
	mkdir keys volume
	echo token >keys/token
	policy secret '{secrets: [{host: "a.example", header: "X-Key", from_file: "\($here)/keys/token"}]}'
	bundle
	args ls /volume
	bind_mount volume /volume ro
	# The start waits for the trusted roots, after it has read the policy and before it mounts.
	mkfifo roots
	SSL_CERT_FILE=$PWD/roots rt --policy secret run --bundle "$BUNDLE" c1 &>out &
	{
		rmdir volume
		ln -s keys volume
		ln -sf "$trusted" "$PWD/roots"
		cat "$trusted"
	} >roots
	wait $! || status=$?
	assert_contains "$status $(<out)" 'the guest could read the secret'
	assert_equal "$status" 1
}

@test "a log that nobody reads does not hold up the timeout" {
	local status=0
	mkfifo audit
	exec 7<>audit
	dd if=/dev/zero of=audit bs=4096 oflag=nonblock 2>/dev/null || true
	policy timed '{audit: "\($here)/audit", limits: {timeout_s: 5}}'
	bundle
	rt --policy timed run --bundle "$BUNDLE" c1 &>out 7>&- &
	await is_gone $! || { exec 7>&-; fail 'it outlived its timeout'; }
	wait $! || status=$?
	assert_equal "$status" 124
}
