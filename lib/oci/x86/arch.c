#include "oci/arch.h"

const char oci_seccomp_architectures[] = "SCMP_ARCH_X86 SCMP_ARCH_X86_64 SCMP_ARCH_X32";
