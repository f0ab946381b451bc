#include "agent/checkpoint/x86/cpu.h"

#include <cpuid.h>
#include <fnmatch.h>

#include "base/alloc.h"
#include "base/buffer.h"

/* Features that add registers. A process's C library has sized its save area for the old set. */
#define REGISTERS "@(avx|mpx|avx512f|ospke|amx_tile|apx_f)"

/* Every saved feature is needed but MPX, whose instructions do nothing on a CPU without it. */
#define INDISPENSABLE "!(mpx)"
/* A CPU may list instructions of AMX which nothing can use, as it has no registers for them. */
#define INDISPENSABLE_WITHOUT_TILES "!(mpx|amx_*)"

enum {
	EAX,
	EBX,
	ECX,
	EDX
};

/*
 * The features that a process detects once and then relies on, as "BIT:NAME". They are read from
 * CPUID, as the process does, since /proc/cpuinfo leaves out the newest.
 */
static const struct {
	unsigned leaf, subleaf, word;
	const char *bits;
} instructions[] = {
	{ 1, 0, ECX,
	  "0:sse3 1:pclmulqdq 9:ssse3 12:fma 13:cx16 19:sse4_1 20:sse4_2 22:movbe 23:popcnt 25:aes "
	  "26:xsave 29:f16c 30:rdrand" },
	{ 7, 0, EBX,
	  "0:fsgsbase 3:bmi1 5:avx2 8:bmi2 11:rtm 17:avx512dq 18:rdseed 19:adx 21:avx512ifma "
	  "23:clflushopt 24:clwb 26:avx512pf 27:avx512er 28:avx512cd 29:sha_ni 30:avx512bw "
	  "31:avx512vl" },
	{ 7, 0, ECX,
	  "1:avx512vbmi 5:waitpkg 6:avx512_vbmi2 8:gfni 9:vaes 10:vpclmulqdq 11:avx512_vnni "
	  "12:avx512_bitalg 14:avx512_vpopcntdq 22:rdpid 27:movdiri 28:movdir64b" },
	{ 7, 0, EDX,
	  "2:avx512_4vnniw 3:avx512_4fmaps 8:avx512_vp2intersect 14:serialize 16:tsxldtrk "
	  "22:amx_bf16 23:avx512_fp16 25:amx_int8" },
	{ 7, 1, EAX,
	  "0:sha512 1:sm3 2:sm4 3:rao_int 4:avx_vnni 5:avx512_bf16 7:cmpccxadd 21:amx_fp16 "
	  "23:avx_ifma 31:movrs" },
	{ 7, 1, EDX, "4:avx_vnni_int8 5:avx_ne_convert 8:amx_complex 10:avx_vnni_int16 19:avx10" },
	{ 0xd, 1, EAX, "0:xsaveopt 1:xsavec 2:xgetbv1" },
	{ 0x80000001, 0, ECX, "0:lahf_lm 5:abm 6:sse4a 11:xop 16:fma4 21:tbm 29:mwaitx" },
	{ 0x80000001, 0, EDX, "27:rdtscp 30:3dnowext 31:3dnow" },
	{ 0x80000008, 0, EBX, "0:clzero 4:rdpru" },
};

static const char xcr0_bits[] = "2:avx 3:mpx 5:avx512f 9:ospke 17:amx_tile 19:apx_f";

void cpu_name_bits(uint32_t word, const char *bits, struct bh_buf *out)
{
	while (*bits) {
		char *colon;
		unsigned long bit = strtoul(bits, &colon, 10);
		int length = (int)strcspn(colon + 1, " ");

		if (word >> bit & 1)
			bh_buf_printf(out, " %.*s", length, colon + 1);
		bits = colon + 1 + length;
	}
}

static uint32_t read_cpuid(unsigned leaf, unsigned subleaf, unsigned word)
{
	unsigned words[EDX + 1] = { 0 };

	__get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
	return words[word];
}

/* Returns XCR0, the set of registers that the kernel has switched on. */
static uint32_t read_xcr0(void)
{
	uint32_t low = 0;

	if (read_cpuid(1, 0, ECX) & bit_OSXSAVE)
		__asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
	return low;
}

void cpu_read_flags(struct bh_buf *out)
{
	cpu_name_bits(read_xcr0(), xcr0_bits, out);
	for (size_t i = 0; i < bh_countof(instructions); i++)
		cpu_name_bits(read_cpuid(instructions[i].leaf, instructions[i].subleaf,
					 instructions[i].word),
			      instructions[i].bits, out);
}

/*
 * Returns the first flag that matches a pattern and is not among others, or NULL. The caller frees
 * it.
 */
static char *find_unmatched(const char *flags, const char *pattern, const char *others)
{
	bh_auto(bh_freep) char *copy = bh_strdup(flags), *padded = bh_format(" %s ", others);
	char *rest = copy, *flag;

	while ((flag = strsep(&rest, " "))) {
		bh_auto(bh_freep) char *word = bh_format(" %s ", flag);

		if (*flag && fnmatch(pattern, flag, FNM_EXTMATCH) == 0 && !strstr(padded, word))
			return bh_strdup(flag);
	}
	return NULL;
}

int cpu_check_compatible(const char *saved_flags, const char *flags, struct bh_err *err)
{
	const char *needed =
		strstr(saved_flags, "amx_tile") ? INDISPENSABLE : INDISPENSABLE_WITHOUT_TILES;
	bh_auto(bh_freep) char *lost = find_unmatched(saved_flags, needed, flags);
	bh_auto(bh_freep) char *gained = find_unmatched(flags, REGISTERS, saved_flags);

	if (lost)
		return bh_refuse(err, ENOTSUP,
				 "the checkpoint was made on a CPU with %s, which this one lacks",
				 lost);
	if (gained)
		return bh_refuse(
			err, ENOTSUP,
			"the checkpoint was made on a CPU without the registers of %s, which this one has",
			gained);
	return 0;
}
