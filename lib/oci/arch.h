/* What the host's architecture adds to the OCI documents. The folder of that name defines it. */
#pragma once

/* The architectures that a seccomp profile can filter here, separated by spaces. */
extern const char oci_seccomp_architectures[];
