/* A vCPU's model-specific registers. */
#pragma once

#include "vmm/kvm/io.h"

#define MSRS_MAX 255 /* what KVM takes in one call */

#define MSR_TSC 0x10
#define MSR_TSX_CONTROL 0x122
#define MSR_MISC_ENABLE 0x1a0
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MSR_TSC_DEADLINE 0x6e0
#define MSR_AMD_DECODE_CONFIG 0xc0011029

/* struct kvm_msr_list and struct kvm_msrs, with room. */
struct msr_list {
	uint32_t count;
	uint32_t indices[2 * MSRS_MAX];
};

struct msr_values {
	uint32_t count;
	uint32_t padding;
	struct kvm_msr_entry entries[MSRS_MAX];
};

/* Lists the MSRs that a template holds, in the order in which they are restored. */
int msr_list_saved(int kvm_fd, struct msr_list *out, struct bh_err *err);

/* Chooses that list from the MSRs that KVM lists. */
void msr_choose_saved(const struct msr_list *listed, struct msr_list *out);

/* Leaves out those that this vCPU does not have. */
int msr_read_all(int vcpu_fd, const struct msr_list *list, struct msr_values *out,
		 struct bh_err *err);

/* Uses up values. One that is read-only has to have its value already. */
int msr_write_all(int vcpu_fd, struct msr_values *values, struct bh_err *err);

/*
 * Makes sure that KVM takes the TSC among the first vCPU's values. Before Linux 6.7 it ignores one
 * that is within a second of its own, which a new VM's is. So one that is far off is written first.
 */
int msr_force_tsc(struct msr_values *values, uint64_t tsc_khz, struct bh_err *err);

int msr_read(int vcpu_fd, uint32_t index, uint64_t *out, struct bh_err *err);
int msr_write(int vcpu_fd, uint32_t index, uint64_t value, struct bh_err *err);
