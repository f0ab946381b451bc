# bulkhead image: what a pull makes of layers, and where it takes them from. No test starts a guest.

load lib/helpers
load lib/clients
load lib/registry

DATA=/var/lib/bulkhead

setup_file() {
	start_registry
}

teardown() {
	rm -rf "${DATA:?}"/*
	common_teardown
}

make_image() {
	python3 "$BATS_TEST_DIRNAME/images/make.py" "$1" "$1"
}

# inspect IMAGE REQUEST: asks debugfs about its file system.
inspect() {
	debugfs -R "$2" "$DATA/images/$1"/disk-* 2>/dev/null
}

names_in() {
	inspect "$1" "ls -p $2" | cut -d/ -f6 | grep -av '^\.*$' | xargs
}

assert_store_is_empty() {
	assert_equal "$(find $DATA -mindepth 2)" ''
}

@test "a pull applies whiteouts, links, owners, devices and xattrs, from gzip and zstd layers" {
	make_image rich
	run -0 --separate-stderr rt image pull oci:rich:1 --name rich
	assert_equal "$output" rich
	assert_contains "$stderr" $'Unpacking 100%'
	assert_lacks "$stderr" $'\r'
	e2fsck -fn $DATA/images/rich/disk-*
	assert_equal "$(names_in rich /home)" ''
	assert_equal "$(names_in rich /opaque)" new
	assert_equal "$(inspect rich 'ls -p /many' | grep -c nnn)" 9000
	for file in replaced:file two:linked three:linked real/through:through above:above $'cafe\xcc\x81-\xff:name'; do
		assert_equal "$(inspect rich "cat /${file%:*}")" "${file#*:}"
	done
	inspect rich 'cat /striped' | cmp - rich/striped
	assert_contains "$(inspect rich 'stat /two')" 'Links: 2'
	assert_contains "$(inspect rich 'ls -p /')" /042750/100000/70000/home/
	assert_contains "$(inspect rich 'ls -p /')" /2/040751/0/0/./
	assert_contains "$(inspect rich 'stat /null')" 'number: 01:03'
	assert_contains "$(inspect rich 'stat /wide')" 'number: 259:70000'
	assert_contains "$(inspect rich 'stat /fifo')" FIFO
	assert_contains "$(inspect rich 'stat /acl')" system.posix_acl_access
	TZ=UTC run -0 inspect rich 'stat /ping'
	assert_contains "$output" 'Mode:  04755'
	assert_contains "$output" 'Jun 11 08:53:20 2128'
	assert_contains "$output" 'security.capability (20) = 01 00 00 02 00 20'
	assert_contains "$output" 'user.long (1000)'
	assert_lacks "$output" apple
	run -0 rt image list --format json
	assert_equal "$(jq -c '.[0] | [.name, .defaults, .size_bytes < 16e6]' <<<"$output")" \
		'["rich",{"env":["A=b"],"user":"app:staff","working_dir":"/srv"},true]'
}

@test "a hostile, truncated or oversized image is refused, and leaves nothing" {
	while read -r recipe cause; do
		make_image "$recipe"
		run -1 rt image pull --quiet "oci:$recipe:1"
		assert_contains "$output" "$cause"
		assert_store_is_empty
	done <<-END
		arm the image is for linux/arm64
		cut-gzip damaged or cut short
		cut-tar damaged or cut short
		huge more than 64 GiB
		link-out hard link to ../../../etc/shadow
		loop too many levels of symbolic links
		no-tar damaged or cut short
		other-digest does not have the digest
	END
}

@test "a pull from a registry uses the user's credentials, and gives the archive's files" {
	image=$REGISTRY/team/busybox:1
	export REGISTRY_AUTH_FILE=$PWD/auth.json
	skopeo copy --quiet --dest-tls-verify=false --dest-creds user:secret \
		"docker-archive:$(image_archive busybox)" "docker://$image"
	run -1 rt image pull "$image"
	assert_contains "$output" 'log in with skopeo login'
	skopeo login --tls-verify=false --username user --password secret "$REGISTRY"
	run -1 rt image pull --tls-verify "$image"
	rt image pull "$image"
	rt image pull "docker-archive:$(image_archive busybox)" --name archive
	inspect "${image//\//+}" 'cat /bin/busybox' | cmp - "$(fixture static_busybox)"
	assert_equal "$(inspect archive 'ls -p /bin')" "$(inspect "${image//\//+}" 'ls -p /bin')"
	assert_lines "$(rt image list | awk '{ print $1, $2 }')" 'NAME KIND' 'archive image' "$image image"
	run -1 rt image remove absent archive "$image"
	assert_contains "$output" 'there is no image "absent"'
	assert_store_is_empty
}

@test "a pull that is killed leaves the old image, and no process" {
	make_image plain
	drive --terminal 'expect:\rUnpacking 100%' -- bulkhead image pull oci:plain:1 --name kept
	before=$(rt image list --format json)
	mkfifo stalled.tar
	bulkhead image pull docker-archive:stalled.tar --name kept 3>&- &
	exec {writer}>stalled.tar
	skopeo=$(pgrep --parent $!)
	kill -KILL $!
	await is_gone "$skopeo"
	exec {writer}>&-
	assert_equal "$(rt image list --format json)" "$before"
	assert_equal "$(ls $DATA/drafts)" ''
}

@test "a user who is not root pulls into a private folder of their own" {
	mkdir -p /opt/user/home
	cd /opt/user
	cp -r --parents "$BULKHEAD_PREFIX"/{bin/bulkhead,libexec/bulkhead/bulkhead-unpack} .
	make_image plain
	chown -R 61234:61234 .
	echo "tester:x:61234:61234::$PWD/home:/bin/sh" >>/etc/passwd
	setpriv --reuid 61234 --regid 61234 --clear-groups env -u TMPDIR HOME="$PWD/home" XDG_RUNTIME_DIR="$PWD/home" \
		".$BULKHEAD_PREFIX/bin/bulkhead" image pull oci:plain:1
	assert_equal "$(stat -c %a home/.local/share/bulkhead)" 700
	e2fsck -fn home/.local/share/bulkhead/images/plain:1/disk-*
}
