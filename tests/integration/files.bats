# Shared files: that they behave as local ones, and that the guest keeps up with the host.

load lib/helpers
load lib/checkpoint

setup_file() {
	[[ -x $TOP/build/tests/tools/shuffle ]] || ninja -C "$TOP/build" tests/tools/shuffle
}

teardown() {
	delete_all
	findmnt -ln -o TARGET | grep "^$BATS_TEST_TMPDIR/" | sort -r | xargs -r -n1 umount
	common_teardown
}

# with_volume [IMAGE]: a bundle that works in /v, the folder v, and has the scripts in /scripts.
with_volume() {
	bundle "$@"
	mkdir v
	bind_mount v /v
	bind_mount "$BATS_TEST_DIRNAME/files" /scripts ro
	spec '.process.cwd = "/v"'
	add_capabilities CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_SETUID CAP_SETGID CAP_SETFCAP
}

inside() {
	rt exec c1 sh -ec "$1"
}

shuffle() {
	with_volume
	bind_mount "$TOP/build/tests/tools/shuffle" /shuffle ro
	shell "for seed in 1 2; do mkdir \$seed; (cd \$seed; /shuffle \$seed $steps); done"
	rt run --bundle "$BUNDLE" c1
	(cd v && "$TOP/build/tests/tools/shuffle")
}

# bats test_tags=kvm,both
@test "random operations have the same results as on the host" {
	local steps=2000
	[[ ! -d /run/lab ]] || steps=400
	same_as_runc shuffle
	assert_contains "$output" "$((steps - 1)) "
}

semantics() {
	with_volume python
	mkdir v/small v/frozen
	mount -t tmpfs -o size=1m none v/small
	mount -t tmpfs -o ro none v/frozen
	echo -n text >single
	bind_mount single /single
	args python3 -u /scripts/semantics.py
	rt run --bundle "$BUNDLE" c1
	cat single
	umount v/small v/frozen
}

@test "locks, mappings, groups, capabilities, mounts and a full disk behave as on the host" {
	same_as_runc semantics
	assert_contains "$output" "textmore"
}

@test "an exec sees what the host changed before it began" {
	with_volume
	mkdir v/dir v/later v/ram
	mount -t ramfs none v/ram
	echo 0 | tee single linked >/dev/null
	ln linked v/linked
	bind_mount single /single
	launch c1
	inside 'ls -l / . dir ram >/dev/null; cat /f f ram/f dir/f /single linked || true' >/dev/null 2>&1
	for text in a b longer; do
		echo $text | tee "$ROOTFS/f" v/f v/ram/f single linked >/dev/null
		mv v/dir "old-$text"
		mkdir v/dir
		echo $text >v/dir/$text
		run -0 inside 'cat /f f ram/f dir/* /single linked | uniq -c | xargs'
		assert_equal "$output" "6 $text"
	done
	rm v/f v/ram/f
	chmod 600 v/linked
	run -0 inside 'echo * ram/* $(stat -c %a linked)'
	assert_equal "$output" "dir later linked ram ram/* 600"

	echo short >v/late
	inside 'cat late'
	ln v/late late
	echo 'and longer' >>late
	assert_equal "$(inside 'xargs <late')" "short and longer"

	# More changes than the guest can follow.
	(cd v/later && seq 5000 | xargs touch && seq 5000 | xargs rm && echo new >../f && echo newer >../linked)
	run -0 inside 'cat f linked; ls later'
	assert_lines "$output" new newer
}

# bats test_tags=kvm
@test "the root and each file system of a volume have their own device, and the host's inode numbers" {
	with_volume
	mkdir other v/nested "$ROOTFS/nested"
	for folder in other v/nested "$ROOTFS/nested"; do mount -t tmpfs none "$folder"; done
	touch {other,v,v/nested,"$ROOTFS","$ROOTFS/nested"}/f other/single
	bind_mount other /other
	bind_mount other /again
	bind_mount other/single /single
	launch c1
	assert_equal "$(inside 'stat -c %d /f /nested/f /other/f f nested/f | sort -u | wc -l')" 5
	assert_equal "$(inside 'stat -c %i /f /nested/f /other/f f nested/f /single')" \
		"$(stat -c %i {"$ROOTFS","$ROOTFS/nested",other,v,v/nested}/f other/single)"
	inside '[ /other/f -ef /again/f ] && [ /single -ef /other/single ]'
	assert_equal "$(inside 'for top in / /v; do find $top -xdev -name f; done | xargs')" "/f /v/f"

	inside 'cat /f /nested/f /other/f nested/f /single; ls -ld /other'
	echo 1 | tee {other,v/nested,"$ROOTFS","$ROOTFS/nested"}/f other/single
	chmod 700 other
	assert_equal "$(inside 'echo $(cat /f /nested/f /other/f nested/f /single; stat -c %a /other)')" "1 1 1 1 1 700"
}

set_acl() {
	python3 "$BATS_TEST_DIRNAME/files/setacl.py" "$@"
}

@test "an ACL holds on a file system where the guest sees none" {
	with_volume
	mkdir -p "$ROOTFS"/{closed,team}
	echo secret >"$ROOTFS/closed/f"
	cp -L "$ROOTFS/bin/busybox" "$ROOTFS/true"
	set_acl access "$ROOTFS/true" 1000 4
	set_acl access "$ROOTFS/team" 1000 7
	set_acl default "$ROOTFS/team" 1000 7
	launch c1
	assert_equal "$(rt exec --user 1000:1000 c1 cat /closed/f)" secret
	set_acl access "$ROOTFS/closed" 1000 0
	assert_equal "$(rt exec --user 1001:1001 c1 sh -c '/true && cat /closed/f')" secret
	run -126 rt exec --user 1000:1000 c1 sh -c 'cat /closed/f || /true'
	assert_lines "$(grep -o 'Permission denied' <<<"$output")" 'Permission denied'{,}
	assert_equal "$(inside 'umask 22; touch /team/f; stat -c %a /team/f')" 664
}

@test "mounts that the host makes later come and go" {
	with_volume
	mount -t tmpfs --make-shared none v
	mkdir v/sub
	touch v/sub/under
	spec '.mounts |= map(if .destination == "/v" then .options += ["rslave"] else . end)'
	launch c1
	assert_equal "$(inside 'ls sub')" under
	mount -t tmpfs -o noexec none v/sub
	touch v/sub/over
	# The first look at it must show its own device, since nothing looks twice.
	assert_equal "$(inside 'stat -c %d sub . | uniq | wc -l')" 2
	assert_equal "$(inside 'ls sub')" over
	inside 'grep " /v/sub .*noexec" /proc/mounts'
	touch v/sub/later
	assert_equal "$(inside 'echo sub/*; find . -xdev | xargs')" $'sub/later sub/over\n. ./sub'
	await umount v/sub
	assert_equal "$(inside 'ls sub')" under
}

# on_host SCRIPT EVENT...: the script raises these events in the guest, in this order, repeats aside.
on_host() {
	local before
	before=$(wc -l <c1.out)
	sh -ec "$1"
	inside true
	mkdir v/end
	rmdir v/end
	ended() { tail -n "+$((before + 1))" c1.out | grep -q 'DELETE /v/end'; }
	await ended
	assert_lines "$(tail -n "+$((before + 1))" c1.out | grep -v /v/end | awk '!seen[$0]++')" "${@:2}"
}

@test "the host's changes raise inotify events, and the guest's own raise them once" {
	with_volume python
	mkdir v/sub
	touch v/watched single
	bind_mount single /single
	args python3 /scripts/watcher.py /v /v/sub /single
	launch c1
	await_line c1.out watching
	on_host 'echo a >v/f' 'CREATE /v/f' 'MODIFY /v/f' 'CLOSE_WRITE /v/f'
	on_host 'chmod 600 v/f' 'ATTRIB /v/f'
	on_host 'mv v/f v/sub/g' 'MOVED_FROM /v/f' 'MOVED_TO /v/sub/g'
	on_host 'rm v/sub/g' 'DELETE /v/sub/g'
	on_host 'echo a >>single' 'MODIFY /single' 'CLOSE_WRITE /single'
	on_host 'rmdir v/sub' 'DELETE_SELF /v/sub' 'DELETE /v/sub'
	inside 'mkdir own'
	await_line c1.out own
	on_host 'mkdir v/last' 'CREATE /v/last'
	assert_equal "$(grep -c own c1.out)" 1
}

# swap VERSION: updates v as the kubelet updates a ConfigMap.
swap() {
	mkdir "v/..$1"
	echo "$1" | tee "v/..$1"/{a,b,c} >/dev/null
	ln -s "..$1" v/..data_tmp
	mv -T v/..data_tmp v/..data
	rm -rf "v/..$(($1 - 1))"
}

@test "a running process follows swapped symlinks and open files without a gap" {
	with_volume
	swap 0
	ln -s ..data/a ..data/b ..data/c v
	mkdir v/ram
	mount -t ramfs none v/ram
	echo old | tee v/log v/ram/log >/dev/null
	shell 'exec 3<log 4<ram/log; read -r old <&3; read -r old <&4; seen=-1
		while [ $seen != 15 ]; do
			for key in a b c; do read -r value <$key || exit; done
			[ $value = $seen ] || echo "version $value"
			seen=$value
		done
		for fd in 3 4; do until read -r line <&$fd; do sleep 0.1; done; echo "fd $fd $line"; done'
	launch c1
	for version in {1..15}; do
		await_line c1.out "version $((version - 1))$" || fail "$(<c1.err)"
		swap "$version"
	done
	echo new | tee -a v/log v/ram/log >/dev/null
	await_line c1.out "fd 4 new"
	assert_contains "$(<c1.out)" "fd 3 new"
}

@test "the host and the guest can take turns at one SQLite database" {
	with_volume python
	args python3 /scripts/counter.py db 60
	launch c1
	await test -s v/db
	python3 "$BATS_TEST_DIRNAME/files/counter.py" v/db 200
	await has_status c1 stopped
	assert_equal "$(<c1.err)" ""
	assert_equal "$(python3 "$BATS_TEST_DIRNAME/files/counter.py" v/db 0)" "260 260"
}

@test "stdio, other files and an exec go on while a request is blocked on the host" {
	with_volume
	touch v/leased
	mkfifo input
	python3 "$BATS_TEST_DIRNAME/files/lease.py" v/leased >lease.out 3>&- 4>&- &
	local holder=$!
	await_line lease.out held
	shell '(echo late >>leased; echo opened) &
		while read -r line; do echo "$line" >other; cat other; echo "$line" >&2; done; wait'
	rt run --bundle "$BUNDLE" c1 <input >c1.out 2>c1.err 3>&- 4>&- &
	local runner=$!
	exec {input}>input
	await_line lease.out wanted
	echo through >&"$input"
	await_line c1.out through
	await_line c1.err through
	assert_equal "$(inside 'cat other')" through
	assert_equal "$(cat c1.out v/leased)" through
	kill "$holder"
	exec {input}>&-
	wait "$runner"
	assert_lines "$(cat c1.out v/leased)" through opened late
}

@test "what the guest was told is written survives a kill of the VM" {
	with_volume
	shell 'i=0; while echo $((++i)) >>log; do echo $i; done'
	launch c1
	await_line c1.out '^50$'
	# shellcheck disable=SC2046
	kill -KILL $(vm_pids)
	await has_status c1 stopped
	cmp -n "$(wc -c <c1.out)" c1.out v/log
}

@test "a volume holds an overlay's layers" {
	with_volume
	add_capabilities CAP_SYS_ADMIN
	shell 'set -e; mkdir -p lower/dir upper work merged; touch lower/removed lower/dir/old
		echo one >lower/kept; ln -s kept lower/link
		layers() { mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged; }
		layers; cd merged; rm -r removed dir; mkdir dir; echo two >>kept; mv link moved; cd ..
		umount merged; layers; find merged | sort; cat merged/moved'
	run -0 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" merged merged/{dir,kept,moved} one two
}

# bats test_tags=emulation-only
@test "a guest that stops while it holds a record lock is not taken for a breach of the jail" {
	with_volume python
	args python3 -uSc 'import fcntl, time; f = open("f", "w"); fcntl.lockf(f, fcntl.LOCK_EX); print("locked"); time.sleep(1000)'
	launch c1
	await_line c1.out locked
	kill -TERM "$(pid_of qemu)"
	await has_status c1 stopped
	assert_contains "$(<c1.err)" 'the guest stopped'
}

@test "a checkpoint keeps the devices of volumes and of mounts beneath them" {
	with_volume
	mkdir v/nested
	mount -t tmpfs none v/nested
	touch single
	bind_mount single /single
	shell 'exec 7>>nested/log; trap "echo signal >&7" USR1; echo ready; while :; do sleep 100000 & wait; done'
	launch c0
	await_line c0.out ready
	rt checkpoint c0
	restore c1
	rt kill c1 USR1
	await_line v/nested/log signal
	echo host >>v/nested/log
	assert_lines "$(inside 'stat -c %d / . nested | sort -u | wc -l; cat nested/log')" 3 signal host
}
