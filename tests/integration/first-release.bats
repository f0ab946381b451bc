# What the first release made is managed by this one. That release runs on no QEMU newer than 7.2.
load lib/helpers
load lib/checkpoint

setup() {
	local release
	common_setup
	release=$(fixture first_release_folder)
	[[ -n $release ]] || skip "the first release is built from git's history, which is missing"
	install-release prefix "$release"
	PATH=$PWD/prefix/bin:$PATH
}

# bats test_tags=kvm-only
@test "a container of the first release is managed by this one, and its checkpoint is restored" {
	counter_bundle
	launch_counter
	count c0 1
	rt checkpoint --leave-running c0
	rt pause c0
	jq -e '.version == 1 and .cgroup' "$STATE/c0/bulkhead.json"

	install-release prefix "$BULKHEAD_PREFIX"
	has_status c0 paused
	rt resume c0
	run -7 rt exec c0 sh -c 'hostname; exit 7'
	assert_equal "$output" box
	rt update --pids-limit 50 c0
	rt events --stats c0 | jq -e '.data.pids.limit == 50'
	assert_contains "$(rt ps c0)" 'sleep 100000'
	rt kill c0 KILL
	await has_status c0 stopped
	run -255 rt exec c0 true
	assert_contains "$output" 'cannot exec in a stopped container'
	rt delete c0
	assert_nothing_left

	restore c1
	jq -e '.version == 2' "$STATE/c1/bulkhead.json"
	count c1 2
	assert_equal "$(<"$ROOTFS/tmp/log")" "$(seq 2)"
}
