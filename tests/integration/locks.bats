# Locks on shared files, databases that share memory, and watchers that must miss nothing.

load lib/helpers

teardown() {
	[[ ! -d v ]] || touch v/done
	delete_all
	findmnt -ln -o TARGET | grep "^$BATS_TEST_TMPDIR/" | sort -r | xargs -r -n1 umount
	common_teardown
}

# Makes a bundle that works in /v, the folder v, and has the scripts in /scripts.
with_scripts() {
	local lmdb=/usr/lib/x86_64-linux-gnu/liblmdb.so.0
	bundle python
	mkdir v
	bind_mount v /v
	bind_mount "$BATS_TEST_DIRNAME/locks" /scripts ro
	bind_mount "$(realpath $lmdb)" $lmdb ro
	spec '.process.cwd = "/v"'
}

on_host() {
	python3 "$BATS_TEST_DIRNAME/locks/database.py" "$1" v/db "${@:2}" 3>&- 4>&-
}

owners() {
	with_scripts
	args python3 /scripts/owners.py
	rt run --bundle "$BUNDLE" c1
}

# bats test_tags=kvm
@test "record locks deadlock, close and exit as on the host" {
	same_as_runc owners
	assert_contains "$output" "EDEADL"
}

# Starts c1, with no log, to run a process for each line of database.py's arguments on descriptor 8.
launch_clients() {
	with_scripts
	args python3 /scripts/database.py
	mkfifo orders
	exec 8<>orders
	rt run --detach --bundle "$BUNDLE" c1 <orders >c1.out 2>c1.err 8>&-
}

# take_turns KIND: the guest's processes share the database, and the host waits until they are done.
take_turns() {
	assert_equal "$(on_host "$1" a 5)" "rows 5"
	echo "$1 db b 5 hold" >&8
	await_line c1.out "rows 10"
	echo "$1 db c 5" >&8
	await_line c1.out "rows 15"
	on_host "$1" d 5 >d.out &
	await_line c1.err '^bulkhead: /v/db-[a-z]*: locked out a program'
	assert_equal "$(<d.out)" ""
	touch v/done
	await_line d.out "rows 20"
	wait $!
	rm v/done
	echo "$1 db e 5" >&8
	await_line c1.out "rows 25"
}

@test "the host and the guest take turns at SQLite in WAL mode" {
	launch_clients
	take_turns sqlite
}

@test "the host and the guest take turns at LMDB, and a guest that is second is told which file" {
	launch_clients
	take_turns lmdb
	on_host lmdb f 1 hold >f.out &
	await_line f.out "rows 26"
	echo "lmdb db g 1" >&8
	await_line c1.err "env_open: Resource temporarily unavailable"
	await_line c1.err "^bulkhead: /v/db-lock: refused a lock"
}

@test "a watcher that misses events gets IN_Q_OVERFLOW, and one on ramfs gets its events" {
	with_scripts
	mkdir v/flood v/ram
	mount -t tmpfs none v/flood
	mount -t ramfs none v/ram
	args python3 /scripts/overflow.py flood ram
	launch c1
	await_line c1.out watching
	# Before Linux 6.5 only inotify can watch a ramfs, and what happens before it starts is an overflow.
	await sh -c 'touch v/ram/first$$; grep -q "CREATE ram first" c1.out'
	(cd v/flood && seq 40000 | xargs mkfifo)
	await_line c1.out 'OVERFLOW flood'
	touch v/ram/last
	await_line c1.out 'CREATE ram last'
	assert_equal "$(grep -c STRAY c1.out)" 0
}

@test "a restored container has its turn at a database again" {
	launch_clients
	echo "lmdb db a 5 hold" >&8
	await_line c1.out "rows 5"
	rt checkpoint --file-locks --image-path image c1
	assert_equal "$(on_host lmdb b 5)" "rows 10"
	rt --log "$PWD/log" restore --detach --image-path image --bundle "$BUNDLE" c1 \
		<orders >c1.out 2>&1 8>&-
	on_host lmdb c 5 >c.out &
	await_line log '/v/db-lock: locked out a program'
	echo "lmdb db d 5" >&8
	await_line c1.out "rows 15"
	touch v/done
	await_line c.out "rows 20"
}
