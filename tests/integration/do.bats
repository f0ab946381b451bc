# bulkhead do: what the command sees, its stdio and status, and its limits.

load lib/helpers
load lib/sandbox

setup() {
	common_setup
	mkdir workspace
	cd workspace || return
}

# bats test_tags=kvm
@test "do shows the workspace and the host's programs, and nothing else of the host" {
	mkdir ../data ../output
	echo given >../data/file
	echo hidden >../beside
	chown 1234:4321 . ../output
	PASSED=yes WITHHELD=yes run -7 --separate-stderr rt "do" --env PASSED --env SET=1 \
		--mount ../data:/data --mount ../output:/output:rw -- sh -c '
		pwd; id -u; cat - /data/file
		echo "$PASSED $SET ${WITHHELD-unset}"
		cmp -s /proc/sys/kernel/random/boot_id "$0" || echo own kernel
		for path in ../beside /etc/shadow /etc/bulkhead /root/.bashrc /run/bulkhead; do test -e $path && echo sees $path; done
		for path in /usr/new /data/new; do touch $path 2>/dev/null && echo wrote $path; done
		touch made /output/made ~/scratch /tmp/scratch.$$ && echo to stderr >&2
		exit 7' "$(host_boot_id)" <<<typed
	assert_lines "$output" "$PWD" 1234 typed given 'yes 1 unset' 'own kernel'
	assert_equal "$stderr" 'to stderr'
	assert_lines "$(stat -c %u:%g made ../output/made)" 1234:4321 1234:4321
	assert_equal "$(ls -A)" made
}

@test "the data folder is out of sight and stays in place, by whatever path it is shared" {
	settings --arg data "$PWD/share/data" '.data_dir = $data'
	rt image list
	mkdir ../alias
	mount --bind share ../alias
	run --separate-stderr rt "do" --mount ../alias:/alias:rw -- sh -c 'find share/data /alias/data -mindepth 1
		mkdir share/data/new || mkdir /alias/data/new || mv share moved || echo refused'
	umount ../alias
	assert_lacks "$output" images
	assert_equal "${lines[-1]}" refused
	run -125 rt "do" --mount share/data/images -- true
	assert_contains "$output" 'has the files of every image'
}

@test "do --rootfs leaves the folder as it was" {
	(cd .. && bundle)
	rootfs=$BATS_TEST_TMPDIR/bundle/rootfs
	before=$(find "$rootfs" -printf '%p %s %T@\n')
	run -0 rt "do" --rootfs "$rootfs" -- sh -ec 'test ! -e /usr/bin/dpkg; echo new >/etc/new; rm /bin/ls; cat /etc/new'
	assert_equal "$output" new
	assert_equal "$(find "$rootfs" -printf '%p %s %T@\n')" "$before"
}

@test "do --image takes the image's programs, and --user gets the home, the workspace and sudo" {
	pull_fixture busybox
	run -0 rt "do" --image busybox --user 1234 -- sh -ec '
		test ! -e /usr/bin/dpkg; touch made ~/made; id -un; stat -c %u made; sudo id -u'
	assert_lines "$output" sandbox 1234 0
	assert_equal "$(stat -c %u made)" 0
}

@test "do gives the command a terminal when it has one, and Ctrl-C ends it" {
	run -130 drive --terminal expect:'24 80' send:'\x03' -- \
		bulkhead --root "$STATE" "do" -- sh -c 'stty size; exec sleep 9999'
}

@test "do exits as a shell does for a missing command, and with 125 for its own failures" {
	run -127 rt "do" no-such-program
	assert_equal "$output" 'bulkhead: "no-such-program": executable file not found in $PATH'
	install <(echo '#!/no/such/interpreter') stale
	run -127 rt "do" ./stale
	install <(echo 'no format') odd
	run -126 rt "do" ./odd
	HOME=$PWD run -125 rt "do" true
	assert_contains "$output" "ask for it with --workspace $PWD"
	run -125 rt "do" --workspace / true
	for bad in '--allow a..b' '--memory lots' '--cpus 0' '--pids -1' '--timeout soon' '--env UNSET' \
		'--memory 512' '--pids 1.000' '--protect /etc' '--mount missing' '--mount .:relative' '--rootfs missing'; do
		# shellcheck disable=SC2086
		run -125 rt "do" $bad true
		assert_contains "$output" "${bad%% *}"
	done
}

@test "a memory hog, a fork bomb and an endless loop end at their limits, and are audited" {
	run -137 --separate-stderr rt "do" --audit ../audit --memory 64m --pids 20 --cpus 0.5 -- sh -c '
		cat /sys/fs/cgroup/cpu.max
		(bomb() { while sleep 9999 & do :; done; }; bomb) >/dev/null 2>&1
		cat /sys/fs/cgroup/pids.peak
		exec tail /dev/zero'
	assert_lines "$output" '50000 100000' 20
	assert_contains "$stderr" 'which is 64 MiB: raise that with --memory'
	run -124 rt "do" --audit ../audit --timeout 3 -- sh -c 'trap "echo asked" TERM; while :; do :; done'
	assert_equal "$output" asked
	assert_lines "$(jq -r '"\(.event) \(.status // "")"' ../audit | uniq)" \
		'start ' 'oom ' 'exit 137' 'start ' 'timeout ' 'exit 124'
}

@test "the sandbox does not outlive a killed do" {
	bulkhead --root "$STATE" "do" -- sh -c 'echo ready; sleep 9999' >../out </dev/null 3>&- 4>&- &
	await_line ../out ready
	kill -KILL $!
	assert_nothing_left
	assert_equal "$(ls -A /var/lib/bulkhead/drafts)" ''
}

@test "Ctrl-C reaches every process of a command whose output is redirected" {
	run -0 drive --terminal expect:ready send:'\x03' expect:'child 130' -- bash -c '
		trap : INT
		bulkhead --root "$0" do -- bash -c "trap : INT; sh -c \"echo ready; exec sleep 9999\"; echo child \$?" 2>/dev/null' "$STATE"
}

@test "do never lets the guest write its own state, a protected mount, or the link to its policy" {
	run -125 bulkhead --root "$PWD/state" "do" true
	assert_contains "$output" "it holds the state of containers"
	mkdir ../.claude
	run -125 rt "do" --mount ../.claude:/config:rw true
	assert_contains "$output" 'the policy protects ".claude"'
	run -125 rt "do" --no-such-flag true

	echo '{"version": 1, "limits": {"pids": 30}}' >../policy.json
	ln -s ../policy.json link.json
	run -1 rt "do" --policy link.json --pids 99 -- sh -c 'cat /sys/fs/cgroup/pids.max; rm link.json'
	assert_equal "${lines[0]}" 30
	test -L link.json
}
