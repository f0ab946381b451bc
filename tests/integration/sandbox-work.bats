# Work in a named sandbox: exec, cp, allow and published ports. The tests share one sandbox.

load lib/helpers
load lib/clients
load lib/sandbox

setup_file() {
	cd "$SCRATCH" || return
	STATE=$SCRATCH/state
	mkdir site given
	echo served >site/index.html
	echo given >given/file
	ip address add 192.0.2.1/32 dev lo
	echo '192.0.2.1 good.test' >>/etc/hosts
	daemon web web-peer 80 site
	daemon echo socat TCP-LISTEN:7000,fork PIPE
	pull_fixture busybox
	sandbox create box --image busybox --env GIVEN=1 --workdir /srv/app --publish 8080:80 --mount given:/given \
		--audit audit.log
	inside box 'echo app:x:1000:100::/home/app:/bin/sh >>/etc/passwd; echo staff:x:50:app >>/etc/group'
}

teardown() {
	assert_no_sanitizer_report
}

teardown_file() {
	remove_sandboxes
	AWAIT_S=20 await no_process_is_left
}

# bats test_tags=kvm
@test "exec passes streams and the status, with the sandbox's environment and folder" {
	run -7 --separate-stderr inside box 'cat - /given/file; echo $PATH $GIVEN $ALSO $PWD $HOME; hostname >&2; exit 7' \
		--env ALSO=2 <<<typed
	assert_lines "$output" typed given '/usr/bin:/bin 1 2 /srv/app /root'
	assert_equal "$stderr" box
	head -c 3000000 /dev/urandom >large
	sandbox exec box cat <large >copy
	cmp large copy
	run -127 sandbox exec box -- absent
	run -126 sandbox exec box -- /etc/passwd
	run -125 sandbox exec absent -- true
	run -137 inside box 'kill -KILL $$'
	refute -125 inside box 'echo lost' >/dev/full
}

@test "exec --user takes names from the sandbox, and only root has capabilities" {
	run -0 inside box 'id -u; id -G; echo $HOME >>/dev/stdout; grep CapEff /proc/self/status' --user app
	assert_lines "$output" 1000 '100 50' /home/app $'CapEff:\t0000000000000000'
	assert_contains "$(<"$SCRATCH/audit.log")" '"user":"app"'
	run -125 sandbox exec box --user absent -- true
	assert_contains "$output" 'no user "absent"'
	inside box 'mknod /null c 1 3; echo >/null; chown 70000:70000 /null; mount -t tmpfs none /tmp; umount /tmp
		echo +memory >/sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/own
		fallocate -l 70000000 /dev/shm/large; rm /dev/shm/large'
}

@test "a background job outlives its exec, may go on writing, and is reaped" {
	run -0 inside box 'mkfifo go; (read _ <go; seq 50000; echo alive >go) & echo $!'
	run -0 inside box "echo >go; cat go; while test -e /proc/$output; do sleep 0.1; done"
	assert_equal "$output" alive
}

@test "exec gives a shell on a terminal, follows its size, and passes signals on" {
	run -5 drive --terminal send:'stty size\n' expect:'24 80' resize:30x100 \
		send:'until stty size | grep 30; do sleep 0.1; done\n' expect:'30 100' send:'exit 5\n' -- \
		bulkhead sandbox exec box
	bulkhead sandbox exec box -- sh -c 'trap "exit 9" TERM; echo ready; sleep 9999 & wait' >out 3>&- &
	await_line out ready
	kill $!
	refute -9 wait $!
	run -124 inside box 'sleep 8888 & sleep 8888' --timeout 0.5
	inside box 'while pgrep -f "^sleep 8888"; do sleep 0.1; done'
}

@test "cp copies a tree both ways with no tar, and trusts nothing that comes out" {
	mkdir -p tree/empty
	head -c 1000000 /dev/urandom >tree/large
	ln -s /etc/hostname tree/link
	inside box 'rm /bin/tar'
	sandbox cp --user app tree box:/tmp
	run -0 inside box 'stat -c %u /tmp/tree/large; chmod 4777 /tmp/tree/large; mknod /tmp/tree/device c 1 3'
	assert_equal "$output" 1000
	umask 022
	run -0 sandbox cp box:/tmp/tree back
	assert_contains "$output" 'left out /tmp/tree/device'
	diff -r --no-dereference tree back
	assert_equal "$(stat -c %u:%a back/large)" 0:755
	run -1 sandbox cp box:absent .
	assert_contains "$output" 'in the sandbox: absent: no such file'
	run -1 sandbox cp tree/large box:/given
	assert_contains "$output" 'read-only'
}

@test "a gate with nothing to allow starts at the first call or rule, and not from an upgraded file" {
	local program=$BULKHEAD_PREFIX/libexec/bulkhead/bulkhead-gate
	sandbox create other --image busybox
	assert_equal "$(pid_of bulkhead-gate)" ''
	mount --bind /bin/false "$program"
	run sandbox allow other good.test
	run inside box 'wget -qO- good.test'
	umount "$program"
	assert_contains "$output" 'refused to look up good.test'
	assert_equal "$(inside other 'wget -qO- good.test')" served
	assert_equal "$(pid_of bulkhead-gate | wc -l)" 2
	sandbox remove other
}

@test "nothing is reachable until it is allowed, and taking a rule away cuts its connections" {
	run -1 inside box 'wget -qO- good.test'
	assert_contains "$output" 'refused to look up good.test'
	sandbox allow box good.test:80 192.0.2.1:7000
	assert_equal "$(inside box 'wget -qO- good.test')" served
	mkfifo typed
	inside box 'nc 192.0.2.1 7000' <typed >echoed &
	exec {typing}>typed
	echo before >&"$typing"
	await_line echoed before
	sandbox allow box --remove 192.0.2.1:7000
	echo after >&"$typing"
	wait $! || true
	assert_equal "$(<echoed)" before
	run -1 sandbox allow box 'not a rule'
	assert_equal "$(sandbox allow box)" good.test:80
}

@test "only a published port is open, on the host's loopback, and to one sandbox" {
	inside box 'echo inside >index.html; httpd -p 127.0.0.1:80; httpd -p 8081'
	assert_equal "$(curl --silent --max-time 60 127.0.0.1:8080)" inside
	refute -7 curl --silent 192.0.2.1:8080
	refute -7 curl --silent 127.0.0.1:8081
	run -1 sandbox create other --image busybox --publish 8080
	assert_contains "$output" 'publish 127.0.0.1:8080: address already in use'
	assert_equal "$(sandbox list --quiet)" box
}
