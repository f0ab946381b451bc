load lib/helpers

setup() {
	common_setup
	CACHE=$PWD/cache/templates
	settings --arg dir "$PWD/cache" '.cache_dir = $dir'
}

# templates FILTER: what jq finds in the list.
templates() {
	rt template list --format json | jq -r "$1"
}

# bats test_tags=kvm,both
@test "racing starts make one template, and its clones share no entropy, boot id or clock" {
	local id pids=()
	for id in a b c; do
		bundle busybox $id
		shell 'cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | md5sum; date +%s'
		rt --debug --log $id.log run --bundle "$BUNDLE" $id >$id.out &
		pids+=($!)
	done
	for id in "${pids[@]}"; do
		wait "$id"
	done
	assert_equal "$(cat ./*.log | grep -c 'made template')" 1
	refute grep -e 'without a template' -e 'one by one' ./*.log
	assert_equal "$(templates '.[].status')" ready
	assert_equal "$(head -qn2 ./*.out | sort -u | wc -l)" 6

	local before=$EPOCHSECONDS
	run -0 rt run --bundle "$BUNDLE" d
	((before <= lines[2] && lines[2] <= EPOCHSECONDS))
}

@test "a damaged template is made again, and a guest that runs from it is not disturbed" {
	local name
	name=$(rt template build)
	assert_equal "$(templates '.[] | .name + " " + .status')" "$name ready"
	bundle
	launch old
	assert_equal "$(templates '.[].name')" "$name"

	printf x | dd of="$CACHE/$name/state" bs=1 seek=100 conv=notrunc status=none
	assert_equal "$(templates '.[].status')" damaged
	bundle busybox second
	args echo new
	run -0 rt run --bundle "$BUNDLE" new
	assert_equal "$output" new
	assert_equal "$(templates '.[].status')" ready

	assert_equal "$(rt template prune)" ""
	assert_equal "$(rt template prune --all)" "$name"
	assert_equal "$(ls "$CACHE")" ""
	assert_equal "$(rt exec old echo alive)" alive
}

# reseal FILE: makes a template's file that was changed look whole again.
reseal() {
	sed -i "s/^stamp ${1##*/} .*/stamp ${1##*/} $(stat -c '%d:%i %s %.9Z' "$1")/" "${1%/*}/manifest"
	assert_equal "$(templates '.[].status')" ready
}

# assert_boots_instead REASON: a container starts in spite of its template, which is then gone.
assert_boots_instead() {
	bundle
	spec '.linux.resources.memory.limit = 67108864'
	echo shared >"$ROOTFS/file"
	args cat /file -
	run -0 rt --log log run --bundle "$BUNDLE" c1 <<<early
	assert_lines "$(tail -n 2 <<<"$output")" shared early
	grep -E "warning.*whose clone failed: .*($1)" log
	assert_equal "$(templates '.[].size_bytes')" 0
}

make_silent_template() {
	local memory
	memory=$CACHE/$(rt template build --memory-mib 64)/memory
	# The agent now waits for a share that never comes.
	python3 - "$memory" <<-'EOF'
		import mmap, re, sys
		with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
		    for end in [found.end() for found in re.finditer(b"/share\0", memory)]:
		        memory[end - 2] = ord("k")
	EOF
	reseal "$memory"
}

@test "a clone that stays silent costs a boot and its template, and loses no input" {
	settings '.boot_timeout_s = 96'
	make_silent_template
	assert_boots_instead 'silent for 8 s'
}

@test "a clone that is killed from outside costs a boot, but not its template or its protection" {
	settings '.boot_timeout_s = 1200'
	make_silent_template
	bundle
	spec '.linux.resources.memory.limit = 67108864'
	mkdir -p volume /etc/bulkhead/policies
	echo '{"version": 1}' >/etc/bulkhead/policies/defaults.json
	bind_mount volume /volume
	shell 'touch /volume/file && ! touch /volume/.bashrc && echo ran'
	rt --debug --log log --policy defaults run --bundle "$BUNDLE" c1 </dev/null >out &
	await_line log 'create: offer the checkpoint'
	kill -KILL "$(pid_of bulkhead-vm)"
	wait $!
	assert_equal "$(<out)" ran
	grep 'whose clone failed: bulkhead-vm was killed by signal 9' log
	assert_equal "$(templates '.[].status')" ready
}

@test "the guest that replaces a clone of do records its changes too" {
	settings '.boot_timeout_s = 96'
	make_silent_template
	mkdir workspace
	run -0 rt "do" --memory 64m --workspace workspace -- touch made
	assert_equal "$(templates '.[].size_bytes')" 0
	assert_equal "$(rt diff --names --workspace workspace)" 'added made'
}

@test "a clone that dies costs a boot and its template, which is made again a minute later" {
	local folder
	folder=$CACHE/$(rt template build --memory-mib 64)
	fallocate --punch-hole --length 256M "$folder/memory"
	reseal "$folder/memory"
	assert_boots_instead 'stopped|failed'

	touch -d '2 minutes ago' "$folder/failed"
	args true
	run -0 rt run --bundle "$BUNDLE" c2
	assert_equal "$(templates '.[].status')" ready
}

@test "a template is stale once its guest image changes, and prune removes only what is ours" {
	local name image=$BULKHEAD_PREFIX/lib/bulkhead/guest
	mkdir image
	ln -s "$image"/{vmlinux,extras} image
	install -m 600 "$image/initramfs" image # which QEMU's user cannot open
	settings --arg image "$PWD/image" '.guest_image = $image'
	name=$(rt template build --memory-mib 64)
	assert_equal "$(templates '.[].ram_bytes')" $((256 << 20))

	touch image/initramfs
	mkdir "$CACHE/notes"
	run -0 rt template list
	[[ ${lines[1]} =~ ^$name\ +stale\  ]]
	assert_equal "$(rt template prune)" "$name"
	assert_equal "$(ls "$CACHE")" notes
}

@test "a cache with no room costs a boot and not a failure, and build says what is wrong" {
	mkdir cache
	mount -t tmpfs -o size=1m,mode=700 full cache
	bundle
	args echo ran
	run -0 rt --log log run --bundle "$BUNDLE" c1
	assert_equal "$output" ran
	grep 'level=warning msg="booting without a template: .*no space left' log
	assert_equal "$(templates '.[].size_bytes')" 0

	chmod o+w "$CACHE"
	run -1 rt template build
	assert_contains "$output" "another user can write to $CACHE"
	umount cache
}

@test "with no template, input that ends while the guest boots still arrives, and ends" {
	settings '.templates = false'
	bundle
	args timeout 30 cat
	run -0 rt run --bundle "$BUNDLE" c1 <<<early
	assert_equal "$output" early
}

@test "template refuses what it does not understand" {
	assert_equal "$(rt template list --format json)" '[]'
	run -1 rt template rebuild
	assert_contains "$output" 'choose list, build or prune'
	run -1 rt template list --all
	assert_contains "$output" '--all goes only with prune'
	run -1 rt template build --memory-mib -1
	assert_contains "$output" 'out of range'
	settings '.templates = false'
	run -1 rt template build
	assert_contains "$output" 'is false in the settings'
}

# bats test_tags=kvm-only
@test "clones map their template, unless page sharing is off" {
	bundle
	launch shared
	grep -qF "$CACHE" "/proc/$(vm_pids)/maps"
	(($(stat -c %s "$CACHE"/*/pages) > 1000))
	assert_lacks "$(ls -l "/proc/$(vm_pids)/fd")" "$CACHE"
	rt delete --force shared
	assert_nothing_left

	settings '.share_pages = false'
	launch private
	refute grep -F "$CACHE" "/proc/$(vm_pids)/maps"
	assert_equal "$(rt exec private echo alive)" alive
}

# bats test_tags=emulation-only
@test "a create that waits for a template is cancelled at once, and leaves no failed one" {
	local creator
	bundle
	bulkhead --root "$STATE" create --bundle "$BUNDLE" c1 </dev/null &>out 3>&- 4>&- &
	creator=$!
	await compgen -G "$CACHE/*/pages"
	rt delete --force c1
	wait "$creator" && fail "the create succeeded"
	assert_contains "$(<out)" 'was cancelled'
	assert_nothing_left
	assert_equal "$(find "$CACHE" -type f)" ''
}
