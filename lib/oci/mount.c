#include "oci/mount.h"

#include <stdio.h>
#include <sys/mount.h>

#include "oci/names.h"

#define MS_ANY_ATIME (MS_NOATIME | MS_RELATIME | MS_STRICTATIME)

static const struct option {
	const char *name;
	enum {
		SET,
		CLEAR,
		SET_RECURSIVE,
		CLEAR_RECURSIVE,
		ATIME_RECURSIVE,
		BIND,
		IDMAP,
		COPY_UP,
	} action;
	uint64_t bits;
} options[] = {
	{ "async", CLEAR, MS_SYNCHRONOUS },
	{ "atime", CLEAR, MS_NOATIME },
	{ "bind", BIND, 0 },
	{ "defaults", SET, 0 },
	{ "dev", CLEAR, MS_NODEV },
	{ "diratime", CLEAR, MS_NODIRATIME },
	{ "dirsync", SET, MS_DIRSYNC },
	{ "exec", CLEAR, MS_NOEXEC },
	{ "idmap", IDMAP, 0 },
	{ "iversion", SET, MS_I_VERSION },
	{ "lazytime", SET, MS_LAZYTIME },
	{ "loud", CLEAR, MS_SILENT },
	{ "mand", SET, MS_MANDLOCK },
	{ "noatime", SET, MS_NOATIME },
	{ "nodev", SET, MS_NODEV },
	{ "nodiratime", SET, MS_NODIRATIME },
	{ "noexec", SET, MS_NOEXEC },
	{ "noiversion", CLEAR, MS_I_VERSION },
	{ "nolazytime", CLEAR, MS_LAZYTIME },
	{ "nomand", CLEAR, MS_MANDLOCK },
	{ "norelatime", CLEAR, MS_RELATIME },
	{ "nostrictatime", CLEAR, MS_STRICTATIME },
	{ "nosuid", SET, MS_NOSUID },
	{ "nosymfollow", SET, MS_NOSYMFOLLOW },
	{ "ratime", ATIME_RECURSIVE, MOUNT_ATTR_RELATIME },
	{ "rbind", BIND, MS_REC },
	{ "rdev", CLEAR_RECURSIVE, MOUNT_ATTR_NODEV },
	{ "rdiratime", CLEAR_RECURSIVE, MOUNT_ATTR_NODIRATIME },
	{ "relatime", SET, MS_RELATIME },
	{ "remount", SET, MS_REMOUNT },
	{ "rexec", CLEAR_RECURSIVE, MOUNT_ATTR_NOEXEC },
	{ "ridmap", IDMAP, MS_REC },
	{ "rnoatime", ATIME_RECURSIVE, MOUNT_ATTR_NOATIME },
	{ "rnodev", SET_RECURSIVE, MOUNT_ATTR_NODEV },
	{ "rnodiratime", SET_RECURSIVE, MOUNT_ATTR_NODIRATIME },
	{ "rnoexec", SET_RECURSIVE, MOUNT_ATTR_NOEXEC },
	{ "rnorelatime", ATIME_RECURSIVE, MOUNT_ATTR_STRICTATIME },
	{ "rnostrictatime", ATIME_RECURSIVE, MOUNT_ATTR_RELATIME },
	{ "rnosuid", SET_RECURSIVE, MOUNT_ATTR_NOSUID },
	{ "rnosymfollow", SET_RECURSIVE, MOUNT_ATTR_NOSYMFOLLOW },
	{ "ro", SET, MS_RDONLY },
	{ "rrelatime", ATIME_RECURSIVE, MOUNT_ATTR_RELATIME },
	{ "rro", SET_RECURSIVE, MOUNT_ATTR_RDONLY },
	{ "rrw", CLEAR_RECURSIVE, MOUNT_ATTR_RDONLY },
	{ "rstrictatime", ATIME_RECURSIVE, MOUNT_ATTR_STRICTATIME },
	{ "rsuid", CLEAR_RECURSIVE, MOUNT_ATTR_NOSUID },
	{ "rsymfollow", CLEAR_RECURSIVE, MOUNT_ATTR_NOSYMFOLLOW },
	{ "rw", CLEAR, MS_RDONLY },
	{ "silent", SET, MS_SILENT },
	{ "strictatime", SET, MS_STRICTATIME },
	{ "suid", CLEAR, MS_NOSUID },
	{ "symfollow", CLEAR, MS_NOSYMFOLLOW },
	{ "sync", SET, MS_SYNCHRONOUS },
	{ "tmpcopyup", COPY_UP, 0 },
};

const char *oci_mount_option_name(size_t index)
{
	const struct oci_name *propagation = oci_propagations;

	if (index < bh_countof(options))
		return options[index].name;
	for (index -= bh_countof(options); index > 0 && propagation->name; index--)
		propagation++;
	return propagation->name;
}

static void apply(const struct option *option, struct oci_mount_options *out)
{
	uint64_t bits = option->bits;

	switch (option->action) {
	case SET:
		if (bits & MS_ANY_ATIME)
			out->set &= ~(unsigned long)MS_ANY_ATIME;
		out->set |= bits;
		out->cleared &= ~bits;
		break;
	case CLEAR:
		out->cleared |= bits;
		out->set &= ~bits;
		break;
	case SET_RECURSIVE:
		out->recursive_set |= bits;
		out->recursive_cleared &= ~bits;
		break;
	case CLEAR_RECURSIVE:
		out->recursive_cleared |= bits;
		out->recursive_set &= ~bits;
		break;
	case ATIME_RECURSIVE: /* mount_setattr takes these as an enumeration, cleared as a whole */
		out->recursive_cleared |= MOUNT_ATTR__ATIME;
		out->recursive_set = (out->recursive_set & ~(uint64_t)MOUNT_ATTR__ATIME) | bits;
		break;
	case BIND:
		out->bind = true;
		out->recursive |= bits != 0;
		break;
	case IDMAP:
		out->idmap = true;
		out->idmap_recursive = bits != 0;
		break;
	case COPY_UP:
		out->tmpcopyup = true;
		break;
	}
}

static int parse_option(const char *name, struct oci_mount_options *out, struct bh_err *err)
{
	int propagation = oci_value_of(oci_propagations, name);
	size_t used = strlen(out->data), room = sizeof(out->data) - used;

	if (propagation >= 0) {
		out->propagation = propagation;
		return 0;
	}
	for (size_t i = 0; i < bh_countof(options); i++) {
		if (bh_streq(name, options[i].name)) {
			apply(&options[i], out);
			return 0;
		}
	}
	if (*name &&
	    (size_t)snprintf(out->data + used, room, "%s%s", used ? "," : "", name) >= room)
		return bh_refuse(err, E2BIG,
				 "options are longer than the kernel's limit of %zu bytes",
				 sizeof(out->data) - 1);
	return 0;
}

int oci_mount_parse(const Oci__Mount *mount, struct oci_mount_options *out, struct bh_err *err)
{
	*out = (struct oci_mount_options){
		.bind = bh_streq(mount->type, "bind"),
		.idmap = mount->n_uid_mappings || mount->n_gid_mappings,
	};
	for (size_t i = 0; i < mount->n_options; i++)
		if (parse_option(mount->options[i], out, err) < 0)
			return bh_err_result(err);
	return 0;
}
