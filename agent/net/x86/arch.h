/* The architecture of this guest's own system calls, as a seccomp filter sees it. */
#pragma once

#include <linux/audit.h>

#define NET_AUDIT_ARCH AUDIT_ARCH_X86_64
