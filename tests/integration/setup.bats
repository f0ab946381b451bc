# `bulkhead setup`, and `bulkhead manual`. docker.bats and podman.bats run on what setup writes.
load lib/helpers
load lib/clients

# bats file_tags=emulation-only

@test "without --write, setup prints the settings and changes nothing" {
	for client in docker podman containerd crio; do
		run -0 --separate-stderr bulkhead setup "$client" --file settings
		assert_contains "$output" "\"$BULKHEAD_PREFIX/bin/"
		[[ ! -e settings ]]
	done
	run -1 bulkhead setup lxc
	assert_contains "$output" lxc
}

@test "Docker's other settings, and the file's mode and link, survive; a second run changes nothing" {
	local old='{"mtu": 1450, "big": 18446744073709551615, "dns": ["a\"é", null, true],
		"runtimes": {"other": {"path": "/o"}, "bulkhead": {"path": "/old", "runtimeArgs": ["--debug"]}}}'
	echo "$old" >real.json
	chmod 600 real.json
	ln -s real.json daemon.json
	bulkhead setup docker --write --file daemon.json
	assert_equal "$(jq -c . real.json)" \
		"$(jq -c --arg path "$BULKHEAD_PREFIX/bin/bulkhead" '.runtimes.bulkhead.path = $path' <<<"$old")"
	grep 18446744073709551615 real.json
	assert_equal "$(stat -c %a real.json) $(readlink daemon.json)" '600 real.json'
	assert_equal "$(<real.json.before-bulkhead)" "$old"

	run -0 bulkhead setup docker --write --file daemon.json
	assert_contains "$output" 'already set up'
	echo '{}' >real.json
	bulkhead setup docker --write --file daemon.json
	assert_lines "$(cat real.json.before-bulkhead*)" "$old" '{}'
}

# pretend_docker VERSION
pretend_docker() {
	printf '#!/bin/sh\necho Docker version %s, build 0\n' "$1" >dockerd
	chmod +x dockerd
	PATH=$PWD:$PATH
}

@test "Docker 24 and later get the shim, unless the runtime has flags" {
	pretend_docker 23.0.6
	bulkhead setup docker --write --file daemon.json
	assert_equal "$(jq -r .runtimes.bulkhead.path daemon.json)" "$BULKHEAD_PREFIX/bin/bulkhead"
	pretend_docker 28.0.1
	bulkhead setup docker --write --file daemon.json
	assert_equal "$(jq -c .runtimes.bulkhead daemon.json)" \
		"{\"runtimeType\":\"$BULKHEAD_PREFIX/bin/containerd-shim-bulkhead-v2\"}"
	echo '{"runtimes": {"bulkhead": {"path": "/old", "runtimeArgs": ["--debug"]}}}' >daemon.json
	bulkhead setup docker --write --file daemon.json
	assert_equal "$(jq -c '.runtimes.bulkhead | keys' daemon.json)" '["path","runtimeArgs"]'
}

@test "a file that setup cannot merge into is named and left alone" {
	local case
	for case in 'docker {"a": ' 'docker []' 'docker {"runtimes": 1}' "docker {\"a\": $(printf '[%.0s' {1..200})$(printf ']%.0s' {1..200})}" \
		'podman [engine.runtimes]' 'crio [crio.runtime.runtimes.bulkhead]' \
		'containerd [plugins.cri.containerd.runtimes.bulkhead]' 'containerd [plugins.cri.containerd.runtimes."bulkhead"]'; do
		echo "${case#* }" >settings
		run -1 bulkhead setup "${case%% *}" --write --file settings
		assert_contains "$output" 'settings: '
		assert_equal "$(cat settings*)" "${case#* }"
	done
}

@test "setup --default keeps the runtime's arguments for builds, and notices when they change" {
	local setup=(bulkhead setup docker --file daemon.json --drop-in drop-in.conf)
	"${setup[@]}" --default | jq -e '."default-runtime" == "bulkhead"'
	[[ ! -e bulkhead && ! -e drop-in.conf ]]

	jq -n '{"default-runtime": "bulkhead", runtimes: {bulkhead: {runtimeArgs: ["--config", "it'\''s gone"]}}}' >daemon.json
	"${setup[@]}" --default --write
	run -1 bulkhead/runc check
	assert_contains "$output" "open it's gone"
	run -0 "${setup[@]}"
	assert_lacks "$output" 'not covered'
	sed -i 's/gone/moved/' daemon.json
	run -0 "${setup[@]}"
	assert_contains "$output" 'builds are not covered by its present arguments'

	run -1 bulkhead setup crio --default
	run -1 bulkhead setup docker --policy absent
	assert_contains "$output" 'no policy "absent" is installed'
}

toml_to_json() {
	python3 -c 'import json, sys, tomllib; json.dump(tomllib.load(sys.stdin.buffer), sys.stdout)'
}

@test "containerd reads what setup adds to each version of its settings, and keeps runc" {
	mount_clients
	for old in '' $'version = 2\n# runtimes.bulkhead\n[debug]\nlevel = "warn"' "$(containerd config default)"; do
		printf %s "$old" >config.toml
		bulkhead setup containerd --write --file config.toml
		assert_contains "$(<config.toml)" "$old"
		run -0 bulkhead setup containerd --write --file config.toml
		assert_contains "$output" 'already set up'
		assert_lacks "$output" imports
		grep -q runc.options config.toml ||
			echo '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]' >>config.toml
		bulkhead setup containerd --write --file config.toml
		toml_to_json <config.toml >/dev/null
		containerd --config config.toml config dump | toml_to_json |
			jq -e '.plugins | .["io.containerd.cri.v1.runtime"] // .["io.containerd.grpc.v1.cri"]
				| .containerd.runtimes | map_values(.runtime_type)
				== {runc: "io.containerd.runc.v2", bulkhead: "io.containerd.bulkhead.v2"}'
	done

	echo 'imports = ["more/*.toml"]' >config.toml
	run -0 bulkhead setup containerd --write --file config.toml
	assert_contains "$output" 'they may replace these'

	echo 'version = 3' >config.toml
	bulkhead setup containerd --file config.toml | toml_to_json |
		jq -e '.plugins["io.containerd.cri.v1.runtime"].containerd.runtimes | keys == ["bulkhead"]'
	bulkhead setup crio | toml_to_json | jq -e '.crio.runtime.runtimes.bulkhead.runtime_type == "vm"'
}

@test "setup reads files as editors save them, keeps what was added around its block, and ignores the umask" {
	local runtimes='.plugins["io.containerd.grpc.v1.cri"].containerd.runtimes'
	umask 077
	printf '\xef\xbb\xbf{\r\n"mtu": 1450\r\n}\r\n' >daemon.json
	chmod 664 daemon.json
	bulkhead setup docker --write --file daemon.json
	jq -e '.mtu == 1450 and .runtimes.bulkhead.path' daemon.json
	bulkhead setup podman --write --file new/podman.conf
	assert_lines "$(stat -c %a daemon.json new new/podman.conf)" 664 755 644

	printf '\xef\xbb\xbfversion = 2\r\n' >config.toml
	bulkhead setup containerd --write --file config.toml
	printf '%s\n' 'options.ConfigPath = "/mine"' \
		'[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.bulkhead-strict]' >>config.toml
	sed -i 's/\r*$/\r/' config.toml
	bulkhead setup containerd --write --file config.toml
	toml_to_json <config.toml |
		jq -e "$runtimes"' | keys == ["bulkhead", "bulkhead-strict", "runc"] and .bulkhead.options.ConfigPath == "/mine"'
}

@test "bash completes commands, options and containers, and every format names every command" {
	completions() {
		COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
		_bulkhead bulkhead "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
		echo "${COMPREPLY[*]}"
	}
	listing() {
		[[ $* == '--root start list --quiet' ]] && printf '%s\n' web db
	}
	eval "$(bulkhead manual bash)"
	assert_equal "$(completions bulkhead --debug dele)" delete
	assert_equal "$(completions bulkhead delete --f)" --force
	assert_equal "$(completions bulkhead image l)" list
	assert_equal "$(completions bulkhead image list --f)" --format
	assert_equal "$(completions listing --root start kill w)" web
	assert_equal "$(completions bulkhead run --bundle '')" ''

	for format in man fish zsh; do
		run -0 bulkhead manual "$format"
		for command in $(bulkhead --help | awk '/^Commands/, /^$/ { if (/^  /) print $1 }'); do
			assert_contains "$output" "$command"
		done
	done
}
