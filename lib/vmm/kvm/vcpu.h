/* A virtual CPU, and the thread that runs it. That is a helper of the file server's workers. */
#pragma once

#include <semaphore.h>
#include <signal.h>

#include "vmm/kvm/io.h"

#define VCPU_KICK_SIGNAL SIGUSR2

/* What access returns on a thread whose vCPU another thread has taken over. */
#define VCPU_REPLACED 1

struct vcpu {
	/* All run on the vCPU's thread. A failure of access ends the thread. */
	void (*begin)(struct vcpu *vcpu);
	int (*access)(struct vcpu *vcpu, struct kvm_run *exit, struct bh_err *err);
	/* Says that the thread has parked, with why NULL, or else that it ends. */
	void (*stopped)(struct vcpu *vcpu, const struct bh_err *why);
	void *context;

	unsigned index;
	int fd;
	struct kvm_run *run;
	_Atomic pid_t thread_id; /* 0 until it has begun */
	sem_t unparked;
};

/* Creates the vCPU in KVM. Fill in the first four members. */
int vcpu_init(struct vcpu *vcpu, int vm_fd, unsigned index, size_t run_size, struct bh_err *err);

/* Is the body of a vCPU's thread. A later thread goes on where the last one stopped. */
void *vcpu_run(void *vcpu);

/* Makes the thread park between two instructions. It does not wait. */
void vcpu_park(struct vcpu *vcpu);
void vcpu_unpark(struct vcpu *vcpu);
