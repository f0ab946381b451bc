/*
 * The flags by which a mount of the host's restricts its files: ro, nosuid, nodev, noexec and
 * nosymfollow, as MS_*. FUSE does not carry them, so the guest is told to set them on its own
 * mounts.
 */
#pragma once

#include "base/mountinfo.h"
#include "oci/mount.h"

unsigned long mount_flags_of_fd(int fd);
unsigned long mount_flags_of_entry(const struct bh_mount *mount);

/* Returns the flags that a mount's options set, on that mount or recursively. */
unsigned long mount_flags_asked(const struct oci_mount_options *options);

/*
 * Clears on a detached mount the flags that its options lift by name, as "exec" does. "ro" stays,
 * and so does a flag that a user namespace has locked.
 */
void mount_flags_lift(int mount_fd, const struct oci_mount_options *options);

/* Adds options that set the flags, and drops those that would clear them. */
void mount_flags_impose(Oci__Mount *mount, unsigned long flags);
