# A guest that cannot start fails its container soon, and by name. The boot's timeout is so long here
# that a test which waited for it would fail.
load lib/helpers

setup() {
	common_setup
	IMAGE=$BULKHEAD_PREFIX/lib/bulkhead/guest
	settings --arg dir "$PWD" '. + {guest_image: ($dir + "/image"), cache_dir: ($dir + "/cache"),
		templates: false, boot_timeout_s: 3600}'
	mkdir -p image changes/modules
	ln -s "$IMAGE"/{vmlinux,extras} image
	bundle
	spec '.linux.resources.memory.limit = 67108864'
}

# Runs the bundle in a guest whose initramfs has the files of the folder "changes" laid over it.
run_changed_guest() {
	{
		cat "$IMAGE/initramfs"
		(cd changes && find . -type f | cpio -o -H newc --quiet)
	} >image/initramfs
	run -1 rt run --bundle "$BUNDLE" c1
}

# init_that STATEMENT: replaces the agent.
init_that() {
	printf '#include <unistd.h>\nint main(void) { %s; }\n' "$1" | cc -x c -o changes/init -
}

@test "a guest whose agent dies fails the start with the kernel's panic" {
	init_that 'return 3'
	run_changed_guest
	assert_contains "$output" 'the guest stopped: Kernel panic - not syncing: Attempted to kill init'
}

@test "a guest that lacks the driver for vsock says so" {
	cpio -i --quiet --to-stdout modules/order <"$IMAGE/initramfs" | grep -v 'virtio_transport.ko' >changes/modules/order
	run_changed_guest
	assert_contains "$output" 'the guest has no vsock device'
}

# bats test_tags=kvm,both
@test "a guest that hangs as it boots fails the start long before the boot's timeout" {
	init_that '(void)!write(1, "last words\n", 11); pause()'
	run_changed_guest
	assert_contains "$output" 'the guest hung: it did nothing for 10 s'
}

@test "a guest that spins as it boots is waited for once, and not again without a template" {
	settings '.templates = true | .boot_timeout_s = 1'
	init_that 'for (;;) continue'
	run_changed_guest
	assert_contains "$output" 'the guest did not boot within 1 s'
	assert_lacks "$output" 'without a template'
}

@test "each start that boots for lack of a template warns, with the first reason" {
	local id
	settings '.templates = true'
	echo 'no kernel' >image/initramfs
	rm image/vmlinux
	cp image/{initramfs,vmlinux}
	for id in c1 c2; do
		run -1 rt --log $id.log run --bundle "$BUNDLE" $id
		grep -E 'level=warning msg="booting without a template: .*(kernel|vmlinux)' $id.log
	done
	grep -q 'failed a moment ago' c2.log

	mount -t tmpfs -o ro,mode=700 read-only cache
	run -1 rt run --bundle "$BUNDLE" c3
	umount cache
	grep -E 'level=warning msg="booting without a template: .*read-only file system' <<<"$output"
}
