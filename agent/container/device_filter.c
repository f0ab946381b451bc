#include "agent/container/device_filter.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#define ANY (-1)
#define BLOCK BPF_DEVCG_DEV_BLOCK
#define CHARACTER BPF_DEVCG_DEV_CHAR
#define ALL_ACCESS (BPF_DEVCG_ACC_READ | BPF_DEVCG_ACC_WRITE | BPF_DEVCG_ACC_MKNOD)

/* Registers. WANTED holds the kinds of access that no rule has allowed yet. */
enum {
	RESULT,
	CONTEXT,
	TYPE,
	WANTED,
	MAJOR,
	MINOR
};

struct rule {
	bool allow;
	int type;
	int64_t major, minor;
	int access;
};

static const struct rule default_rules[] = {
	{ true, CHARACTER, ANY, ANY, BPF_DEVCG_ACC_MKNOD },
	{ true, BLOCK, ANY, ANY, BPF_DEVCG_ACC_MKNOD },
	{ true, CHARACTER, 1, 3, ALL_ACCESS },	   /* null */
	{ true, CHARACTER, 1, 5, ALL_ACCESS },	   /* zero */
	{ true, CHARACTER, 1, 7, ALL_ACCESS },	   /* full */
	{ true, CHARACTER, 1, 8, ALL_ACCESS },	   /* random */
	{ true, CHARACTER, 1, 9, ALL_ACCESS },	   /* urandom */
	{ true, CHARACTER, 5, 0, ALL_ACCESS },	   /* tty */
	{ true, CHARACTER, 5, 2, ALL_ACCESS },	   /* ptmx */
	{ true, CHARACTER, 136, ANY, ALL_ACCESS }, /* pts */
	{ true, CHARACTER, 10, 200, ALL_ACCESS },  /* net/tun */
};

static struct rule parse_rule(const Oci__DeviceRule *rule)
{
	const char *access = rule->access && *rule->access ? rule->access : "rwm";

	return (struct rule){
		.allow = rule->allow,
		.type = bh_streq(rule->type, "b")   ? BLOCK
			: bh_streq(rule->type, "c") ? CHARACTER
						    : ANY,
		.major = rule->has_major ? rule->major : ANY,
		.minor = rule->has_minor ? rule->minor : ANY,
		.access = (strchr(access, 'r') ? BPF_DEVCG_ACC_READ : 0) |
			  (strchr(access, 'w') ? BPF_DEVCG_ACC_WRITE : 0) |
			  (strchr(access, 'm') ? BPF_DEVCG_ACC_MKNOD : 0),
	};
}

static bool covers_everything(struct rule rule)
{
	return rule.type == ANY && rule.major == ANY && rule.minor == ANY &&
	       rule.access == ALL_ACCESS;
}

static void emit(struct bh_buf *program, struct bpf_insn instruction)
{
	bh_buf_append(program, &instruction, sizeof(instruction));
}

static void emit_load(struct bh_buf *program, int target, int16_t offset)
{
	emit(program, (struct bpf_insn){ BPF_LDX | BPF_MEM | BPF_W, target, CONTEXT, offset, 0 });
}

static void emit_compute(struct bh_buf *program, int operation, int target, int32_t value)
{
	emit(program, (struct bpf_insn){ BPF_ALU | operation, target, 0, 0, value });
}

static void emit_skip_if(struct bh_buf *program, int left, int test, int32_t right, int count)
{
	emit(program, (struct bpf_insn){ BPF_JMP32 | test, left, 0, (int16_t)count, right });
}

static void emit_return(struct bh_buf *program, bool allow)
{
	emit_compute(program, BPF_MOV, RESULT, allow);
	emit(program, (struct bpf_insn){ .code = BPF_JMP | BPF_EXIT });
}

static void emit_verdict(struct bh_buf *program, struct rule rule)
{
	if (rule.allow) {
		emit_compute(program, BPF_AND, WANTED, ~rule.access);
		emit_skip_if(program, WANTED, BPF_JNE, 0, 2);
	} else {
		emit_skip_if(program, WANTED, BPF_JSET, rule.access, 1);
		emit(program, (struct bpf_insn){ .code = BPF_JMP | BPF_JA, .off = 2 });
	}
	emit_return(program, rule.allow);
}

static void emit_rule(struct bh_buf *program, struct rule rule)
{
	const int64_t values[] = { rule.type, rule.major, rule.minor };
	const int registers[] = { TYPE, MAJOR, MINOR };
	int rest = 4 + (rule.type != ANY) + (rule.major != ANY) + (rule.minor != ANY);

	for (size_t i = 0; i < bh_countof(values); i++)
		if (values[i] != ANY)
			emit_skip_if(program, registers[i], BPF_JNE, (int32_t)values[i], --rest);
	emit_verdict(program, rule);
}

/* Later rules override earlier ones, so the program tries them from the last. */
void device_filter_compile(Oci__DeviceRule *const *rules, size_t count, struct bh_buf *program)
{
	size_t first = count;
	bool otherwise;

	while (first > 0 && !covers_everything(parse_rule(rules[first - 1])))
		first--;
	otherwise = first > 0 && rules[first - 1]->allow;
	if (otherwise && first == count)
		return;

	emit_load(program, TYPE, offsetof(struct bpf_cgroup_dev_ctx, access_type));
	emit_compute(program, BPF_AND, TYPE, 0xffff);
	emit_load(program, WANTED, offsetof(struct bpf_cgroup_dev_ctx, access_type));
	emit_compute(program, BPF_RSH, WANTED, 16);
	emit_load(program, MAJOR, offsetof(struct bpf_cgroup_dev_ctx, major));
	emit_load(program, MINOR, offsetof(struct bpf_cgroup_dev_ctx, minor));
	for (size_t i = 0; i < bh_countof(default_rules); i++)
		emit_rule(program, default_rules[i]);
	for (size_t i = count; i > first; i--)
		emit_rule(program, parse_rule(rules[i - 1]));
	emit_return(program, otherwise);
}

static int load(const struct bh_buf *program)
{
	union bpf_attr request;

	memset(&request, 0, sizeof(request));
	request.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
	request.insns = (uintptr_t)program->data;
	request.insn_cnt = program->size / sizeof(struct bpf_insn);
	request.license = (uintptr_t) "";
	return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof(request));
}

int device_filter_attach(int cgroup_fd, const Oci__Resources *resources, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf program = { 0 };
	bh_auto(bh_closep) int fd = -1;
	union bpf_attr request;

	device_filter_compile(resources ? resources->devices : NULL,
			      resources ? resources->n_devices : 0, &program);
	if (program.size == 0)
		return 0;
	fd = load(&program);
	if (fd < 0)
		return bh_fail(err, errno, "load the device rules");
	memset(&request, 0, sizeof(request));
	request.target_fd = cgroup_fd;
	request.attach_bpf_fd = fd;
	request.attach_type = BPF_CGROUP_DEVICE;
	request.attach_flags = BPF_F_ALLOW_MULTI; /* a runtime in the container may add its own */
	if (syscall(SYS_bpf, BPF_PROG_ATTACH, &request, sizeof(request)) < 0)
		return bh_fail(err, errno, "attach the device rules");
	return 0;
}
