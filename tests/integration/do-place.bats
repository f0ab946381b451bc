# bulkhead do as a place to work, for a user who is not root.

load lib/helpers
load lib/user

setup_file() {
	make_user
}

setup() {
	user_setup
}

@test "the command is the caller's, with sudo, room on disk and in memory, and sandboxes of its own" {
	mkdir foreign
	touch foreign/file
	tar --owner 77 --group 88 -cf foreign.tar foreign
	rm -r foreign
	cat >script <<-'END'
		echo "$(id -un) $(id -u) $HOME $(sudo id -u) $(sudo -u nobody id -un)"
		tar -xf foreign.tar && stat -c %u foreign/file
		chown 77 foreign/file 2>/dev/null || echo refused
		sudo tar -xf foreign.tar && stat -c %u:%g foreign/file
		sudo chown -R tester: foreign && touch foreign/file
		echo 'echo installed' | sudo install /dev/stdin /usr/local/bin/added && added
		for folder in /tmp ~; do fallocate -l 3G $folder/large; done
		fallocate -l 100M /dev/shm/large
		cat /sys/fs/cgroup/memory.max
		bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev readlink /proc/self
	END
	run -0 as_user bulkhead "do" <script
	assert_lines "$output" "tester $USER_ID $PLACE/home 0 nobody" "$USER_ID" refused 77:88 installed \
		$(($(getconf _PHYS_PAGES) / 512 << 20)) 2
	assert_equal "$(stat -c %u:%g foreign/file)" "$USER_ID:$USER_ID"
	test ! -e /usr/local/bin/added
	assert_equal "$(ls -A "$PLACE/home/.local/share/bulkhead/drafts")" ''
}

@test "a sandbox with a name keeps its home, is joined, publishes a port and leaves stdin alone" {
	mkfifo ../first ../second
	as_user bulkhead "do" --name box --disk 64m --publish 7811:8000 -- sh -c 'echo token >~/login; sudo touch /usr/installed
		socat TCP-LISTEN:8000,fork EXEC:"cat $HOME/login" &
		until socat -u /dev/null TCP:127.0.0.1:8000 2>/dev/null; do sleep 0.1; done; echo ready; read -r _' <>../first >../first.out &
	first=$!
	await_line ../first.out ready
	assert_equal "$(socat -u TCP:127.0.0.1:7811 -)" token
	run -125 as_user bulkhead "do" --name box --allow other.test true
	assert_contains "$output" 'is running with another --allow'
	run -0 as_user bash -c 'seq 300000 | {
		bulkhead do --name box true
		bulkhead do --name box --user root sh -c "read -r line; echo \$line \$(id -u)"
		bulkhead do --name box head -c 1900000 | wc -c
		wc -c; }'
	assert_lines "$output" '1 0' 1900000 $(($(seq 2 300000 | wc -c) - 1900000))

	# The sandbox stays for whoever is still in it.
	as_user bulkhead sandbox exec box -- sh -c 'echo ready; read -r _; pwd; cat ~/login
		! cat /dev/zero >~/full 2>/dev/null' <>../second >../second.out &
	await_line ../second.out ready
	echo >../first
	wait "$first"
	echo >../second
	wait $!
	assert_lines "$(<../second.out)" ready "$PWD" token
	assert_equal "$(as_user bulkhead sandbox list --format json | jq -r '.[].state')" stopped

	# It starts again, even with a full disk, but only for a command.
	run -1 as_user bulkhead sandbox start box
	assert_contains "$output" 'bulkhead do --name box'
	run -0 as_user bulkhead sandbox exec box -- sh -c 'rm ~/full && cat ~/login /usr/installed'
	assert_equal "$output" token
	as_user bulkhead sandbox remove box
}
