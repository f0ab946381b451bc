/* Has a container's TLS clients trust the gate, which stands in for the hosts that have secrets. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"
#include "oci/oci.pb-c.h"
#include "protocol/gate.pb-c.h"

/* Each holds the host's roots, and the sandbox's authority. */
enum trust_file {
	TRUST_PEM,
	TRUST_JAVA,
	TRUST_FILES,
};

/* Returns a file's path in the container. */
const char *trust_path(enum trust_file file);

/* Appends a file's contents. */
void trust_read(enum trust_file file, const Gate__Authority *authority, struct bh_buf *out);

/* Writes the files into dir, and mounts each at its path. */
int trust_mount(const Gate__Authority *authority, const char *dir, Oci__Spec *spec,
		struct bh_err *err);

/* Points the variables that clients read at those paths. */
void trust_set_variables(Oci__Process *process);
