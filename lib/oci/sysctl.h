/* The keys of linux.sysctl, which may be spelled with dots or with slashes, as for sysctl(8). */
#pragma once

#include "base/macro.h"
#include "oci/oci.pb-c.h"

/*
 * Returns the file under /proc/sys that a key names, as "net/ipv4/ip_forward". The caller frees it.
 */
char *oci_sysctl_path(const char *key);

/* Returns the value that the spec gives a file, or NULL. */
const char *oci_sysctl_value(const Oci__Linux *config, const char *path);

/*
 * Returns the rest of the path of one interface's file, as "eth0/mtu", or NULL for any other file.
 */
const char *oci_sysctl_interface(const char *path);
