# Containers outlive the release that started them. That release is the one under test unless
# UPGRADE_FROM names the installation of an earlier one. tests/unit/sandbox/formats.c holds the
# formats still.
load lib/helpers
load lib/shim

setup() {
	common_setup
	install-release prefix "${UPGRADE_FROM:-$BULKHEAD_PREFIX}"
	PATH=$PWD/prefix/bin:$PATH
	upgrade=(install-release "$PWD/prefix" "$BULKHEAD_PREFIX" next)
}

teardown() {
	common_teardown && assert_no_shim_left
}

@test "running, paused and created containers are managed by the next release" {
	local version
	bundle busybox running
	launch running
	bundle busybox paused
	launch paused
	rt pause paused
	# It has a gate, which enters its jail only at the start.
	bundle busybox created
	spec 'del(.linux.namespaces[] | select(.type == "network"))'
	shell 'echo started; exec sleep 100000'
	rt create --bundle "$BUNDLE" created </dev/null &>created.out

	version=$(bulkhead --version | head -n 1)
	"${upgrade[@]}"
	[[ $(bulkhead --version | head -n 1) != "$version" ]]
	assert_contains "$(readlink "/proc/$(<running.pid)/exe")" '(deleted)'

	assert_lines "$(rt list --format json | jq -r '.[] | "\(.id) \(.status)"')" 'created created' 'paused paused' 'running running'
	rt resume paused
	rt start created
	await_line created.out started
	for id in running paused created; do
		run -7 rt exec "$id" sh -c 'hostname; exit 7'
		assert_equal "$output" box
	done
	rt update --pids-limit 50 running
	rt events --stats running | jq -e '.data.pids.limit == 50'
	assert_contains "$(rt ps running)" 'sleep 100000'

	bundle busybox new
	args echo new
	assert_equal "$(rt run --bundle "$BUNDLE" new)" new

	rt kill running KILL
	await has_status running stopped
	rt delete running
	rt delete --force paused
	rt delete --force created
}

@test "a pod keeps its shim, which the next release's finds for containers that join" {
	bundle
	ROOTFS=$ROOTFS POD_CGROUP=$CGROUP/$BATS_SUITE_TEST_NUMBER. \
		python3 -B "$BATS_TEST_DIRNAME/callers/upgrade.py" "${upgrade[@]}" 3>&- 4>&-
}

# bats test_tags=kvm
@test "a running guest still finds its kernel's modules once the image has another kernel" {
	local extras=prefix/lib/bulkhead/guest/extras
	bundle
	spec '.process.capabilities |= map_values(. + ["CAP_NET_ADMIN"])'
	launch c1
	BULKHEAD_PREFIX=$PWD/prefix "$TOP/hack/debian/preinst" upgrade
	mv "$extras"/modules/* "$extras/modules/9.9"
	rt exec c1 ip link add left type veth

	rt delete --force c1
	BULKHEAD_PREFIX=$PWD/prefix "$TOP/hack/debian/preinst" upgrade
	[[ ! -e $extras/earlier-modules ]]
}
