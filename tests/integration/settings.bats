# The settings file, the choice of an engine, and `check`.
load lib/helpers

@test "a settings file with a fault is refused, naming the file and the key" {
	local case
	bundle
	export BULKHEAD_CONFIG=$PWD/settings.json
	for case in 'alow_emulation {"alow_emulation": true}' 'allow_emulation {"allow_emulation": "yes"}' \
		'version {"version": 99}' 'engine {"engine": "steam"}' 'settings.json {"engine": ' \
		'policy: {"policy": null}' 'share_pages {"share_pages": null}' 'default_memory_mib {"default_memory_mib": 0}'; do
		echo "${case#* }" >settings.json
		run -1 rt create --bundle "$BUNDLE" c1
		assert_contains "$output" "$BULKHEAD_CONFIG"
		assert_contains "$output" "${case%% *}"
	done
	echo '{"qemu": null, "cache_dir": null, "allow_emulation": true}' >settings.json
	rt template list
	rm settings.json
	run -1 rt create --bundle "$BUNDLE" c1
	assert_contains "$output" "$BULKHEAD_CONFIG"
	unset BULKHEAD_CONFIG
}

@test "a create reads its settings through one of its own descriptors" {
	bundle
	echo '{"engine": "steam"}' >steam.json
	echo '{"engine": "diesel"}' >other.json
	run -1 rt --config /dev/fd/9 create --bundle "$BUNDLE" c1 9<steam.json
	assert_contains "$output" steam
	run -1 rt --config /dev/stdin create --bundle "$BUNDLE" c1 <other.json
	assert_contains "$output" diesel
}

@test "a link to settings that have gone is an error, and not the defaults" {
	mkdir etc
	ln -s /moved/away.json etc/config.json
	run -1 unshare --mount sh -c 'mount --bind etc /etc/bulkhead && bulkhead check'
	assert_contains "$output" 'open /etc/bulkhead/config.json'
}

# bats test_tags=kvm,both
@test "check and state name the engine, which the flag chooses before the environment and the settings" {
	local engine=$BULKHEAD_ENGINE
	run -0 bulkhead check
	assert_contains "$output" "$engine"
	bundle
	settings '.engine = "qemu-kvm"'
	BULKHEAD_ENGINE=qemu-kvm rt --engine "$engine" create --bundle "$BUNDLE" c1 </dev/null &>out
	assert_contains "$(rt state c1)" "\"$engine\""
	assert_equal "$(<out)" ''
}

@test "an unknown engine is refused by name" {
	bundle
	run -1 rt --engine steam create --bundle "$BUNDLE" c1
	assert_contains "$output" steam
}

# bats test_tags=emulation-only
@test "without KVM, only allow_emulation lets auto emulate, and a named engine never falls back" {
	without_kvm() {
		unshare --mount sh -c '[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; exec "$@"' - \
			env -u BULKHEAD_ENGINE bulkhead --root "$STATE" "$@" 3>&-
	}
	bundle
	args echo emulated
	run -0 without_kvm run --bundle "$BUNDLE" c1
	assert_equal "$output" emulated
	run -1 without_kvm --engine kvm run --bundle "$BUNDLE" c1
	assert_contains "${output,,}" kvm

	settings 'del(.allow_emulation)'
	run -1 without_kvm run --bundle "$BUNDLE" c1
	assert_contains "$output" allow_emulation
	run -1 without_kvm check
	assert_contains "$output" allow_emulation
}
