/*
 * The requests for extended attributes. User attributes, ACLs and file capabilities are the host's
 * own. The host's kernel would act on any other, such as a security label or an overlayfs redirect,
 * so those are stored under a prefix that the guest cannot name.
 */
#pragma once

#include "fs/ops/state.h"

fs_handler fs_op_getxattr, fs_op_listxattr, fs_op_setxattr, fs_op_removexattr;
