# What the first release with named sandboxes stored, or left running, goes on under this one.

load ../lib/helpers
load ../lib/sandbox
load ../lib/snapshots

setup() {
	common_setup
	install-release prefix "$(fixture first_snapshot_release_folder)"
	PATH=$PWD/prefix/bin:$PATH
}

teardown() {
	remove_sandboxes
	remove_snapshots
	common_teardown
}

# bats test_tags=kvm
@test "an earlier release's image, snapshot and sandboxes open whole, with their processes" {
	local name
	pull_fixture busybox
	sandbox create running --image busybox --memory 256m --allow kept.test --label team=a
	start_worker running
	sandbox snapshot running snap
	sandbox fork running paused stopped
	sandbox pause paused
	sandbox stop stopped

	install-release prefix "$BULKHEAD_PREFIX"
	sandbox create copy --image snap --memory 256m
	sandbox fork paused child
	for name in running paused copy child; do
		worker_is_sound "$name"
	done
	sandbox pause running
	worker_is_sound running
	sandbox start stopped
	assert_equal "$(inside stopped 'md5sum </data')" "$(inside running 'md5sum </data')"
	assert_equal "$(field_of stopped labels.team) $(field_of stopped 'allow[]')" 'a kept.test'
	sandbox create fresh --image busybox
	inside fresh 'test ! -e /data'
}
