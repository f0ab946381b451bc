# A named sandbox's life: create, stop, start, list and remove.

load lib/helpers
load lib/sandbox

setup() {
	common_setup
	pull_fixture busybox
}

teardown() {
	remove_sandboxes
	common_teardown
	assert_equal "$(find "$DATA"/{drafts,sandboxes} -mindepth 1)" ''
}

# bats test_tags=kvm
@test "a sandbox keeps its files and rules across a stop, a kill and the removal of its image" {
	sandbox create box --image busybox --disk 256m --memory 256m --label team=a
	rt image remove busybox
	sandbox allow box kept.test
	inside box '(trap "echo asked >/stopped; exit" TERM; trap "" HUP; touch /ready; sleep 9999 & wait) &
		until test -e /ready; do sleep 0.1; done'
	assert_equal "$(sandbox list --format json | jq -c '.[] | [.name, .state, .image, .labels, .memory_bytes > 0,
		.memory_limit_bytes / 1048576, .disk_limit_bytes / 1048576]')" '["box","running","busybox",{"team":"a"},true,256,256]'
	sandbox stop box --timeout 2m
	no_process_is_left
	assert_contains "$(sandbox list | xargs)" 'LABELS box stopped busybox'
	run -125 sandbox exec box -- true
	assert_contains "$output" 'bulkhead sandbox start box'

	assert_equal "$(sandbox start box 2>&1)" ''
	inside box 'echo synced >/synced; sync'
	kill -KILL "$(supervisor_of box)"
	await is_in_state box stopped
	assert_contains "$(sandbox start box 2>&1)" 'what was not synced may be lost'
	assert_equal "$(sandbox start box 2>&1)" ''
	assert_lines "$(inside box 'cat /stopped /synced; test $(df -m / | awk "END { print \$2 }") -gt 200')" asked synced
	run -1 inside box 'wget -qO- kept.test'
	assert_lacks "$output" refused
}

@test "a create that is killed leaves a sandbox that starts, even while its supervisor is still ending" {
	bulkhead sandbox create box --image busybox 3>&- &
	await compgen -G "$DATA/sandboxes/box/run-*/sandbox.json"
	kill -KILL $! || true
	sandbox start box
	inside box true
}

@test "a sandbox stops at its time limit, and a record from before a reboot names no process" {
	sandbox create box --image busybox --timeout 5 --label $'note=\e[2Jcafé'
	assert_contains "$(sandbox list)" 'note=\x1b[2Jcafé'
	await is_in_state box stopped
	assert_equal "$(sandbox stop box 2>&1)" ''
	sleep 9999 3>&- &
	mkdir "$DATA/sandboxes/box/run-earlier"
	jq -n --argjson pid $! --argjson ticks "$(cut -d' ' -f22 /proc/$!/stat)" \
		'{version: 1, supervisor: {$pid, start_ticks: $ticks}}' >"$DATA/sandboxes/box/run-earlier/sandbox.json"
	is_in_state box stopped
	sandbox remove box
	kill $!
}

@test "stop fails if the disk was not written out" {
	sandbox create box --image busybox --disk 64m
	mkfifo out
	inside box 'trap "echo asked" TERM; trap "" HUP; echo ready; while :; do sleep 1 || true; done' >out 2>/dev/null &
	exec {said}<out
	read -ru "$said"
	sandbox stop box --timeout 5m 2>said &
	read -ru "$said"
	kill -KILL "$(supervisor_of box)"
	refute -1 wait $!
	assert_contains "$(<said)" 'what was not synced may be lost'
	sandbox stop box
}

@test "on a full host, exec says why it waits, a rule can be taken away, and remove needs no space" {
	mount -t tmpfs -o size=16m,mode=700 small "$DATA"
	pull_fixture busybox
	sandbox create box --image busybox --disk 64m --allow open.test
	refute cp /dev/zero "$DATA/filler"
	inside box 'dd if=/dev/urandom of=/more bs=64k count=16 conv=fsync' 2>said &
	await grep -q 'no space left' said
	run -1 sandbox allow box --remove open.test
	assert_contains "$output" 'the next start will have the old rules'
	run -0 sandbox remove box
	assert_equal "$output" ''
	wait $! || true
	umount "$DATA"
}

@test "a sandbox with a secret gets the gate's certificate and a placeholder, and no record has the secret" {
	echo '{"version": 1, "allow": ["api.test"],
		"secrets": [{"host": "api.test", "header": "X-Key", "from_env": "KEY", "placeholder_env": "KEY"}]}' >policy.json
	KEY=real-key sandbox create box --image busybox --policy policy.json
	assert_equal "$(inside box 'grep -q CERTIFICATE $SSL_CERT_FILE; echo $KEY')" bulkhead-placeholder
	refute grep -q real-key "$DATA/sandboxes/box/record.json"
}

@test "create and start refuse what is wrong, and leave nothing" {
	while read -r cause; do
		read -ra options
		run -1 sandbox create "${options[@]}"
		assert_contains "$output" "$cause"
	done <<-END
		not a valid sandbox name
		../box --image busybox
		there is no image "absent"
		box --image absent
		needs a disk of at least
		box --image busybox --disk 1m
		--publish: "http" is not
		box --image busybox --publish http
		"caf?" is not UTF-8
		box --image busybox --protect $(printf 'caf\377')
		has the files of every image
		box --image busybox --mount $DATA/images
	END
	assert_equal "$(sandbox list --quiet)" ''

	mkdir shared elsewhere
	sandbox create box --image busybox --mount shared
	run -1 sandbox create box --image busybox
	assert_contains "$output" 'the sandbox "box" exists'
	sandbox stop box --timeout 0
	rmdir shared
	ln -s elsewhere shared
	run -1 sandbox start box
	assert_contains "$output" 'by a symlink'
}
