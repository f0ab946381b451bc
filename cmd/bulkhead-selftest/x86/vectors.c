/* Keeps known values in every vector register while the thread is off its vCPU. */
#include <sys/syscall.h>
#include <time.h>

#include "../selftest.h"
#include "protocol/selftest_pattern.h"

#define ROUNDS 200

/* Each register has a row, however wide it is. AVX-512's masks follow them. */
struct registers {
	uint64_t rows[32 + 8][8];
};

struct call {
	long number, arguments[3];
};

#define FIRST_8 "0,1,2,3,4,5,6,7"
#define FIRST_16 FIRST_8 ",8,9,10,11,12,13,14,15"
#define ALL_32 FIRST_16 ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define EACH(numbers, instruction) ".irp n," numbers "\n" instruction "\n.endr\n"

/* In one statement, because the compiler and the C library use these registers too. */
#define LOAD_CALL_STORE(load, store)                                                           \
	__asm__ volatile(load EACH("0,32", "mov \\n(%[calls]), %%rax\n"                        \
					   "mov \\n+8(%[calls]), %%rdi\n"                      \
					   "mov \\n+16(%[calls]), %%rsi\n"                     \
					   "mov \\n+24(%[calls]), %%rdx\n"                     \
					   "syscall") store                                    \
			 :                                                                     \
			 : [in] "r"(in), [out] "r"(out), [calls] "r"(calls)                    \
			 : "rax", "rcx", "rdx", "rsi", "rdi", "r11", "memory", "xmm0", "xmm1", \
			   "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",     \
			   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

static void hold_sse(const struct registers *in, struct registers *out, const struct call *calls)
{
	LOAD_CALL_STORE(EACH(FIRST_16, "movdqu \\n*64(%[in]), %%xmm\\n"),
			EACH(FIRST_16, "movdqu %%xmm\\n, \\n*64(%[out])"));
}

static void hold_avx(const struct registers *in, struct registers *out, const struct call *calls)
{
	LOAD_CALL_STORE(EACH(FIRST_16, "vmovdqu \\n*64(%[in]), %%ymm\\n"),
			EACH(FIRST_16, "vmovdqu %%ymm\\n, \\n*64(%[out])"));
}

static void hold_avx512(const struct registers *in, struct registers *out, const struct call *calls)
{
	LOAD_CALL_STORE(EACH(ALL_32, "vmovdqu64 \\n*64(%[in]), %%zmm\\n")
				EACH(FIRST_8, "kmovw 2048+\\n*64(%[in]), %%k\\n"),
			EACH(ALL_32, "vmovdqu64 %%zmm\\n, \\n*64(%[out])")
				EACH(FIRST_8, "kmovw %%k\\n, 2048+\\n*64(%[out])"));
}

struct kind {
	const char *name;
	void (*hold)(const struct registers *in, struct registers *out, const struct call *calls);
};

static struct kind widest_kind(void)
{
	if (__builtin_cpu_supports("avx512f"))
		return (struct kind){ "AVX-512", hold_avx512 };
	if (__builtin_cpu_supports("avx"))
		return (struct kind){ "AVX", hold_avx };
	return (struct kind){ "SSE", hold_sse };
}

static int hold_across(const struct call calls[static 2], uint64_t seed, struct bh_err *err)
{
	struct kind kind = widest_kind();
	struct registers in, out;

	pattern_fill(&in, sizeof(in), seed);
	out = in; /* for what lies beyond this kind's registers */
	kind.hold(&in, &out, calls);
	for (size_t i = 0; i < bh_countof(in.rows); i++)
		if (memcmp(in.rows[i], out.rows[i], sizeof(in.rows[i])) != 0)
			return bh_refuse(err, EIO, "%s's %s register %zu lost its value", kind.name,
					 i < 32 ? "vector" : "mask", i % 32);
	return 0;
}

/* The yield brings in another thread, and the sleep lets the vCPU halt. */
static void switch_often(struct cpu_thread *thread)
{
	static const struct timespec nap = { .tv_nsec = 1000000 };
	const struct call calls[] = { { SYS_sched_yield }, { SYS_nanosleep, { (long)&nap } } };

	for (unsigned i = 0; i < ROUNDS; i++)
		if (hold_across(calls, 1 + thread->index * ROUNDS + i, &thread->err) < 0)
			return;
}

int vectors_switch(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	bh_buf_printf(reply, "%s", widest_kind().name);
	return cpus_run_on_each(2, switch_often, NULL, err) < 0 ? bh_err_result(err) : 0;
}

int vectors_hold(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	static const char holding[] = "ok \n";
	char newline;
	const struct call calls[] = {
		{ SYS_write, { STDOUT_FILENO, (long)holding, sizeof(holding) - 1 } },
		{ SYS_read, { STDIN_FILENO, (long)&newline, 1 } },
	};

	bh_buf_printf(reply, "%s", widest_kind().name);
	return hold_across(calls, PATTERN_FROM_GUEST, err);
}
