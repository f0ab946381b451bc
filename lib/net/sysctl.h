/* The files under /proc/sys/net, for the calling thread's network namespace. */
#pragma once

#include "base/err.h"
#include "oci/spec.h"
#include "protocol/network.pb-c.h"

/* Reads a value, without its newline. Returns 0 or -errno. */
int net_sysctl_read(const char *path, char *out, size_t size);
int net_sysctl_write(const char *path, const char *value, struct bh_err *err);

void net_sysctls_add(Net__Link *link, const char *path, const char *value);

/* Adds what the guest's copy of a link needs: the host side's sysctls, and then the spec's. */
void net_sysctls_collect(Net__Link *link, const Oci__Linux *spec);
