# A checkpoint on its way between engines, and between CPUs.
# shellcheck disable=SC2016

load lib/helpers
load lib/checkpoint

# emulate_cpu FLAGS [KERNEL ARGUMENT]: from here on, guests get QEMU's best CPU but for these flags.
emulate_cpu() {
	mkdir -p prefix/{bin,lib,share/qemu}
	cp /usr/bin/qemu-system-x86_64 prefix/lib/
	cp /usr/share/qemu/{qboot.rom,*.bin} prefix/share/qemu/
	cc -DPREFIX="\"$PWD/prefix\"" -DCPU="\"max,-svm,-la57,-erms,-fsrm,$1\"" -DKERNEL_ARGUMENT="\"${2-}\"" \
		-o prefix/bin/qemu-system-x86_64 "$LIB/other_cpu.c"
	settings --arg qemu "$PWD/prefix/bin/qemu-system-x86_64" '.qemu = $qemu | .templates = false'
}

# Takes over the counter, counts, and hands it on.
count_on_kvm() {
	export BULKHEAD_ENGINE=kvm
	restore c1 || return
	count c1 2
	rt checkpoint c1
}

in_lab() {
	{
		declare -p BUNDLE RUNTIME
		declare -f "$1" restore count rt await await_line fail
		echo "export BULKHEAD_CONFIG=${BULKHEAD_CONFIG@Q}; STATE=\$SCRATCH/state; $1"
	} >script
	# On the same QEMU as the emulated guest, so that both can have the same CPU.
	"$TOP/hack/lab" --qemu host "$TOP/hack/isolate" bash -e script </dev/null 3>&- 4>&-
}

checkpoint_counter() {
	counter_bundle
	launch_counter
	count c0 1
	rt checkpoint c0
}

# bats test_tags=emulation-only
@test "a checkpoint moves from emulation to kvm and back, unless the CPUs differ" {
	local refusal='the checkpoint was made on a CPU with(out the registers of)? [a-z0-9_]+, which this one'

	if bash -c ". $TOP/hack/lib/host.sh; have_kvm"; then
		checkpoint_counter
		if (count_on_kvm) && restore c2; then
			count c2 3
		else
			[[ $(cat c[12].err) =~ $refusal ]]
		fi
		return
	fi
	# As a guest's is in the lab. On QEMU 7.2 its kernel gives up on XSAVE.
	if [[ $(qemu-system-x86_64 --version) == *'version 7.'* ]]; then
		emulate_cpu -cx16 noxsave
	else
		emulate_cpu -cx16,-mpx
	fi
	checkpoint_counter
	in_lab count_on_kvm
	restore c2
	count c2 3
	rt delete --force c2
	unset BULKHEAD_CONFIG
	run -1 restore c3
	assert_contains "$output" "made on a CPU with sse4a, which this one lacks"
}

# bats test_tags=emulation-only
@test "a checkpoint restores on a CPU that has lost only MPX, and is refused one that has gained it" {
	checkpoint_counter
	emulate_cpu -mpx,-3dnow,-3dnowext,-sse4a
	restore c1
	count c1 2
	rt checkpoint c1
	unset BULKHEAD_CONFIG
	run -1 restore c2
	assert_contains "$output" "made on a CPU without the registers of mpx, which this one has"
}
