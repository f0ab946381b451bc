/* A tree while tree.c puts it together. */
#pragma once

#include "base/path.h"
#include "mounts/private_folder.h"
#include "mounts/source.h"
#include "mounts/tree.h"

struct entry {
	const Oci__Mount *mount;
	struct source source;
	char *destination;  /* resolved */
	int placeholder_fd; /* the empty tmpfs that stands where the guest mounts its own */
	char *original;	    /* the share's path of the files that tmpcopyup copies */
	bool masked;
};

/* A mount of the host's that came along with the root or a recursive bind. */
struct submount {
	char *path;
	const struct source *parent;
	unsigned long flags; /* of flags.h, with those that the spec asks of the parent */
	bool masked;
};

struct assembly {
	struct vm *vm;
	const Oci__Spec *spec;
	const struct tree_origin *origin;
	const struct share_rules *rules;
	struct tree *tree;
	int thread_fd; /* our folder in the host's /proc, which the VM's namespace lacks */
	struct private_folder private;
	struct source root;
	struct entry *entries;
	size_t count;
	struct submount *submounts; /* those that need a mount of their own in the guest */
	size_t submount_count;
};

static inline bool entry_covers(const struct entry *entry, const char *path)
{
	return entry->source.kind != SOURCE_REMOUNT && bh_path_within(path, entry->destination);
}

/* Fills in the finished tree's list of mounts for the agent. */
void assembly_describe(struct assembly *assembly);
