/* Having the file server record a container's changes, for `bulkhead undo`. */
#pragma once

#include "mounts/tree.h"
#include "protocol/root.pb-c.h"

/* Call it before the guest can reach the tree. The journal stays locked until the VM has ended. */
int sandbox_keep_journal(struct vm *vm, const struct tree *tree, const Root__Journal *journal,
			 struct bh_err *err);
