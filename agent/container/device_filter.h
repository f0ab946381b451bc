/* The spec's device rules, as the BPF program that cgroup v2 takes. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"
#include "oci/oci.pb-c.h"

/*
 * Appends an array of struct bpf_insn to program, or nothing if all is allowed. As under runc, the
 * default devices are allowed whatever the rules say, and what no rule allows is denied.
 */
void device_filter_compile(Oci__DeviceRule *const *rules, size_t count, struct bh_buf *program);

/* resources may be NULL. */
int device_filter_attach(int cgroup_fd, const Oci__Resources *resources, struct bh_err *err);
