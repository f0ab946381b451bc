/* The engine's system calls, with errors that name them. */
#pragma once

#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "base/err.h"

#ifndef KVM_PRE_FAULT_MEMORY
struct kvm_pre_fault_memory {
	uint64_t gpa, size, flags, padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif

/* Returns the request's result, or -errno. */
#define kvm_call(fd, request, argument, err) \
	io_control(fd, request, #request, (uintptr_t)(argument), err)
int io_control(int fd, unsigned long request, const char *name, uintptr_t argument,
	       struct bh_err *err);
