# The engine that no other file runs. It differs from qemu-tcg in its CPU, its clock and its interrupts.
load lib/helpers

# bats test_tags=kvm-only
@test "qemu-kvm makes a template, whose clones keep time and use files and both kinds of network" {
	settings '.boot_timeout_s = 400 | .default_memory_mib = 128'
	run -0 rt --engine qemu-kvm check --full clock files network
	grep -E '^ok +template' <<<"$output"
	grep -E '^ +engine +qemu-kvm$' <<<"$output"
	assert_lacks "$output" warning
	assert_contains "${lines[-1]}" '3 passed'
}
