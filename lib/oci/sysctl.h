/* The keys of linux.sysctl, which may be spelled with dots or with slashes, as for sysctl(8). */
#pragma once

#include "base/macro.h"
#include "oci/oci.pb-c.h"

/* The file under /proc/sys that a key names, as "net/ipv4/ip_forward". The caller frees it. */
char *oci_sysctl_path(const char *key);

/* The value that the spec gives a file, or NULL. */
const char *oci_sysctl_value(const Oci__Linux *config, const char *path);

/* For a file of one network interface, the rest of its path, as "eth0/mtu". Otherwise NULL. */
const char *oci_sysctl_interface(const char *path);
