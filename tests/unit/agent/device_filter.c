#include "decode.h"

#include <linux/bpf.h>

#include "agent/container/device_filter.h"

#define BLOCK BPF_DEVCG_DEV_BLOCK
#define CHARACTER BPF_DEVCG_DEV_CHAR
#define READ BPF_DEVCG_ACC_READ
#define WRITE BPF_DEVCG_ACC_WRITE
#define MKNOD BPF_DEVCG_ACC_MKNOD

/* The few instructions that the compiler emits. */
static bool interpret(const struct bh_buf *program, const struct bpf_cgroup_dev_ctx *context)
{
	const struct bpf_insn *code = (const struct bpf_insn *)program->data;
	uint32_t registers[MAX_BPF_REG] = { 0 };

	for (size_t pc = 0; pc < program->size / sizeof(*code); pc++) {
		uint32_t *target = &registers[code[pc].dst_reg], value = code[pc].imm;

		switch (code[pc].code) {
		case BPF_LDX | BPF_MEM | BPF_W:
			memcpy(target, (const char *)context + code[pc].off, sizeof(*target));
			break;
		case BPF_ALU | BPF_MOV:
			*target = value;
			break;
		case BPF_ALU | BPF_AND:
			*target &= value;
			break;
		case BPF_ALU | BPF_RSH:
			*target >>= value;
			break;
		case BPF_JMP32 | BPF_JNE:
			pc += *target != value ? code[pc].off : 0;
			break;
		case BPF_JMP32 | BPF_JSET:
			pc += *target & value ? code[pc].off : 0;
			break;
		case BPF_JMP | BPF_JA:
			pc += code[pc].off;
			break;
		case BPF_JMP | BPF_EXIT:
			return registers[0];
		default:
			fail_msg("unknown instruction %#x", code[pc].code);
		}
	}
	fail_msg("the program ran off its end");
	return false;
}

static bool allows(const char *rules, int type, int major, int minor, int access)
{
	bh_auto(bh_freep) char *json = bh_format("{'devices':[%s]}", rules);
	bh_auto(bh_message_freep) Oci__Resources *resources =
		decode(json, &oci__resources__descriptor);
	struct bpf_cgroup_dev_ctx context = { access << 16 | type, major, minor };
	bh_auto(bh_buf_free) struct bh_buf program = { 0 };

	device_filter_compile(resources->devices, resources->n_devices, &program);
	return program.size == 0 || interpret(&program, &context);
}

static void with_no_rules_only_the_default_devices_open(void **unused)
{
	assert_true(allows("", CHARACTER, 1, 3, READ | WRITE));
	assert_true(allows("", CHARACTER, 136, 77, READ | WRITE));
	assert_true(allows("", BLOCK, 8, 0, MKNOD));
	assert_false(allows("", BLOCK, 1, 3, READ));
	assert_false(allows("", CHARACTER, 1, 1, READ));
}

static void default_devices_cannot_be_denied(void **unused)
{
	assert_true(
		allows("{'allow':false,'type':'c','major':1,'minor':3}", CHARACTER, 1, 3, WRITE));
}

static void later_rules_override_earlier_ones(void **unused)
{
	const char *rules = "{'allow':true,'type':'c','major':10,'access':'rw'},"
			    "{'allow':false,'type':'c','major':10,'minor':229,'access':'w'}";

	assert_true(allows(rules, CHARACTER, 10, 229, READ));
	assert_false(allows(rules, CHARACTER, 10, 229, READ | WRITE));
	assert_true(allows(rules, CHARACTER, 10, 232, READ | WRITE));
	assert_false(
		allows("{'allow':true,'type':'b','major':7},{'allow':false}", BLOCK, 7, 0, READ));
}

static void separate_grants_add_up(void **unused)
{
	const char *rules = "{'allow':true,'type':'b','major':7,'access':'r'},"
			    "{'allow':true,'type':'b','major':7,'minor':1,'access':'w'}";

	assert_true(allows(rules, BLOCK, 7, 1, READ | WRITE));
	assert_false(allows(rules, BLOCK, 7, 2, READ | WRITE));
}

static void a_wildcard_allows_all_but_later_exceptions(void **unused)
{
	const char *rules =
		"{'allow':true,'access':'rwm'},{'allow':false,'type':'c','major':1,'minor':1}";

	assert_true(allows("{'allow':false},{'allow':true,'type':'a'}", BLOCK, 8, 0, WRITE));
	assert_true(allows(rules, BLOCK, 1, 1, WRITE));
	assert_false(allows(rules, CHARACTER, 1, 1, READ));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(with_no_rules_only_the_default_devices_open),
		cmocka_unit_test(default_devices_cannot_be_denied),
		cmocka_unit_test(later_rules_override_earlier_ones),
		cmocka_unit_test(separate_grants_add_up),
		cmocka_unit_test(a_wildcard_allows_all_but_later_exceptions),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
