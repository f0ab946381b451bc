/* Just enough eBPF for a few short programs: an assembler with labels, and a ring buffer. */
#pragma once

#include <linux/bpf.h>

#include "base/loop.h"

/* clang-format off */
#define BPF_SET(dst, value)            ((struct bpf_insn){ BPF_ALU64 | BPF_MOV | BPF_K, dst, 0, 0, value })
#define BPF_COPY(dst, src)             ((struct bpf_insn){ BPF_ALU64 | BPF_MOV | BPF_X, dst, src })
#define BPF_MATH(op, dst, value)       ((struct bpf_insn){ BPF_ALU64 | (op) | BPF_K, dst, 0, 0, value })
#define BPF_GET(size, dst, src, at)    ((struct bpf_insn){ BPF_LDX | BPF_MEM | (size), dst, src, at })
#define BPF_PUT(size, dst, at, value)  ((struct bpf_insn){ BPF_ST | BPF_MEM | (size), dst, 0, at, value })
#define BPF_STORE(size, dst, at, src)  ((struct bpf_insn){ BPF_STX | BPF_MEM | (size), dst, src, at })
/* Loads into R0, in host order, from the packet whose context is in R6. It clobbers R1 to R5. */
#define BPF_PACKET(size, at)           ((struct bpf_insn){ BPF_LD | BPF_ABS | (size), 0, 0, 0, at })
#define BPF_HELPER(name)               ((struct bpf_insn){ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##name })
/* A jump names a label, and only leads forward: to the next place where that label is set. */
#define BPF_IF(op, reg, value, label)  ((struct bpf_insn){ BPF_JMP | (op) | BPF_K, reg, 0, label, value })
#define BPF_IF_REG(op, a, b, label)    ((struct bpf_insn){ BPF_JMP | (op) | BPF_X, a, b, label })
#define BPF_GOTO(label)                ((struct bpf_insn){ BPF_JMP | BPF_JA, 0, 0, label })
/* These take two instructions. */
#define BPF_MAP(dst, fd)               ((struct bpf_insn){ BPF_LD | BPF_DW | BPF_IMM, dst, BPF_PSEUDO_MAP_FD, 0, fd }), ((struct bpf_insn){ 0 })
#define BPF_STACK(dst, at)             BPF_COPY(dst, BPF_REG_10), BPF_MATH(BPF_ADD, dst, at)
#define BPF_RETURN(value)              BPF_SET(BPF_REG_0, value), ((struct bpf_insn){ BPF_JMP | BPF_EXIT })
/* clang-format on */

/* Starts as { 0 }. Labels are negative, so that a jump with one is seen to be unresolved. */
struct net_program {
	struct bpf_insn code[320];
	size_t count;
};

#define net_emit(program, ...)                                                \
	net_program_append(program, (const struct bpf_insn[]){ __VA_ARGS__ }, \
			   sizeof((const struct bpf_insn[]){ __VA_ARGS__ }))
void net_program_append(struct net_program *program, const struct bpf_insn *code, size_t size);
void net_label(struct net_program *program, int16_t label);

/*
 * Attaches a program for the rest of the agent's life. target is an interface's index or a cgroup's
 * descriptor.
 */
int net_program_attach(const struct net_program *program, enum bpf_prog_type type,
		       uint32_t attach_type, uint32_t target, struct bh_err *err);

/* A ring buffer of records from a program to the agent. Set record first. */
struct net_ring {
	void (*record)(const void *data, size_t size);
	struct bh_watch watch; /* its descriptor is the map's */
	size_t size;
	_Atomic unsigned long *consumed, *produced;
	const uint8_t *data;
};

/* Makes the ring and watches it. size is a power of two, and at least a page. */
int net_ring_open(struct net_ring *ring, size_t size, struct bh_err *err);
