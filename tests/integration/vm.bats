# A sandbox's processes: their jails, their memory and their ends.
load lib/helpers

FILE_CAPABILITIES=00000000800000db

# field FILE NAME: a value from a status file.
field() {
	awk -v name="$2:" '$1 == name { print $2 }' "$1"
}

assert_jailed() {
	local kind task
	for kind in mnt pid net ipc uts; do
		[[ $(readlink "/proc/$1/ns/$kind") != "$(readlink "/proc/self/ns/$kind")" ]] ||
			fail "$1 shares our $kind namespace"
	done
	assert_equal "$(ps -o sid= -p "$1" | xargs)" "$1"
	assert_equal "$(tail -n +3 "/proc/$1/net/dev" | awk '{ print $1 }' | grep -vE '^(lo|sit0|tunl0):')" ""
	for task in /proc/"$1"/task/*; do
		cat "$task/status" >status 2>/dev/null || continue # an idle worker has retired
		[[ $(field status Name) != kvm-* ]] || continue    # the kernel's own
		assert_equal "$(field status Seccomp) $(field status NoNewPrivs)" "2 1"
		assert_equal "$(field status Groups)" ""
	done
	assert_equal "$(tr -d '\0' <"/proc/$1/environ")" ""
	refute touch "/proc/$1/root/new"
	assert_lacks "$(ls -l "/proc/$1/fd")" "$PWD/c1."
	assert_lacks "$(ls -l "/proc/$1/fd")" "$PWD/secret"
}

# bats test_tags=kvm,both
@test "the VM's processes are jailed, and only file workers hold capabilities" {
	local pid vm
	bundle
	launch c1 7>secret
	for pid in $(vm_pids); do
		assert_jailed "$pid"
	done
	vm=$(pid_of bulkhead-vm)
	assert_lines "$(ls "/proc/$vm/root")" 1 extras
	assert_equal "$(field "/proc/$vm/status" CapPrm)" 0000000000000000
	assert_lines "$(cat /proc/"$vm"/task/*/status | field - CapPrm | sort -u)" \
		0000000000000000 "$FILE_CAPABILITIES"
	for pid in $(pid_of qemu); do
		assert_equal "$(field "/proc/$pid/status" CapPrm)" 0000000000000000
		assert_equal "$(field "/proc/$pid/status" Uid)" 2147483646
	done
}

# bats test_tags=emulation-only
@test "a program in QEMU's place sees no host file, holds no privilege, and dies on a forbidden call" {
	mkdir -p prefix/{bin,share/qemu}
	cc -o prefix/bin/probe "$LIB/jail_probe.c"
	settings --arg qemu "$PWD/prefix/bin/probe" '.qemu = $qemu | .templates = false'
	bundle
	run -1 rt run --bundle "$BUNDLE" c1
	assert_contains "$output" 'QEMU made a system call that its jail forbids'
	assert_contains "$output" 'sees:.'
	assert_contains "$output" 'holds: 4 files, 4 sockets, 0 others.'
	assert_contains "$output" 'pid 1, root 0, bounding 0, no_new_privs 1.'
	assert_contains "$output" 'writes: 0.'
	assert_contains "$output" 'terminal: 0.'
}

# bats test_tags=emulation-only
@test "the emulator never runs code that a read of a file has replaced" {
	bundle
	cc -static -o "$ROOTFS/stale_code" "$LIB/stale_code.c"
	spec '.root.readonly = false'
	args /stale_code
	run -0 rt run --bundle "$BUNDLE" c1
	assert_lines "$output" 'page cache: 0 wrong' 'direct reads: 0 wrong'
}

# bats test_tags=emulation-only
@test "an emulated guest is told how fast its time-stamp counter runs" {
	bundle
	args cat /proc/cmdline
	run -0 rt run --bundle "$BUNDLE" c1
	[[ $output =~ tsc_early_khz=[1-9][0-9]{5} ]]
}

guest_ram_mib() {
	local fd
	for fd in /proc/"$(pid_of qemu)"/fd/*; do
		[[ $(readlink "$fd") != /memfd:guest* ]] || stat -Lc '%i %b' "$fd"
	done | sort -u | awk '{ blocks += $2 } END { print int(blocks / 2048) }'
}

guest_ram_is_below() {
	(($(guest_ram_mib) < $1))
}

# bats test_tags=emulation-only
@test "memory that a QEMU guest frees returns to the host" {
	local full
	bundle
	spec '.mounts += [{type: "tmpfs", source: "tmpfs", destination: "/big"}]'
	launch c1
	rt exec c1 dd if=/dev/zero of=/big/file bs=1M count=200
	full=$(guest_ram_mib)
	rt exec c1 rm /big/file
	await guest_ram_is_below $((full - 150))
}

# bats test_tags=emulation-only
@test "QEMU and bulkhead-vm end together, and with their supervisor" {
	local victim
	bundle
	for victim in qemu bulkhead-vm supervisor; do
		launch c1
		if [[ $victim == supervisor ]]; then
			# Stopped, they cannot notice by themselves.
			kill -STOP "$(pid_of qemu)" "$(pid_of bulkhead-vm)"
			kill -KILL "$(field "/proc/$(pid_of qemu)/status" PPid)"
		else
			kill -KILL "$(pid_of "$victim")"
		fi
		await nothing_runs
		rt delete --force c1
	done
}

nothing_runs() {
	[[ -z $(vm_pids) ]]
}

@test "every program is PIE, with full RELRO, stack protection, fortification and no executable stack" {
	local prefix program facts
	prefix=$(dirname "$(realpath "$(command -v bulkhead)")")/..
	for program in "$prefix"/bin/*bulkhead* "$prefix"/libexec/bulkhead/*; do
		echo "$program"
		facts=$(readelf --wide --dynamic --program-headers --dyn-syms "$program")
		grep -q 'FLAGS_1.* NOW PIE' <<<"$facts"
		grep -q GNU_RELRO <<<"$facts"
		grep -q 'GNU_STACK.* RW ' <<<"$facts"
		# A static program has no symbols that would show the rest.
		[[ $program != */bulkhead-sudo ]] || continue
		grep -q __stack_chk_fail <<<"$facts"
		# Sanitizers take the place of fortification.
		grep -qE 'printf_chk|__asan_' <<<"$facts"
	done
}
