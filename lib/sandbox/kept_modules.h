/*
 * Keeps the modules of a saved guest's kernel, which an upgrade of the host would take away. They
 * are one file, in the format of copy/copy.h and with a checksum at its end, which all snapshots of
 * one kernel share by hard links.
 */
#pragma once

#include "sandbox/saved.pb-c.h"
#include "settings/settings.h"

/* Describes the installed guest image's modules, or returns NULL. Free it with bh_message_free. */
Saved__Modules *kept_modules_installed(const struct settings *settings);

/* Says whether a description that was read from a snapshot names nothing but plain files. */
bool kept_modules_are_sound(const Saved__Modules *modules);

/* Makes sure that a folder has the file, and gives its name, or NULL if they are nowhere to be had.
 */
int kept_modules_store(const Saved__Modules *modules, const struct settings *settings, int dir_fd,
		       const char **file, struct bh_err *err);

/* Unless they are the installed ones, unpacks them under scratch_fd and shows them to the VM. */
int kept_modules_share(const Saved__Modules *modules, const struct settings *settings, int dir_fd,
		       int scratch_fd, struct vm *vm, struct bh_err *err);
