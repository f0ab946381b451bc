/* What envd says about a file. Its metadata is kept in extended attributes, under E2B's names. */
#include <limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "agent/envd/request.h"
#include "base/alloc.h"
#include "base/clock.h"

#define METADATA_PREFIX "user.e2b."
#define METADATA_SIZE_MAX 4096 /* of one value, and of all the names; ext4 holds no more */

char *entry_join(const char *folder, const char *name)
{
	bool needs_slash = *folder && *name && folder[strlen(folder) - 1] != '/';

	return bh_format("%s%s%s", folder, needs_slash ? "/" : "", name);
}

static void add_metadata(Envd__Entry *entry)
{
	char names[METADATA_SIZE_MAX], value[METADATA_SIZE_MAX];
	ssize_t names_size = listxattr(entry->path, names, sizeof(names));

	for (const char *name = names; name - names < names_size; name += strlen(name) + 1) {
		const char *key = bh_skip_prefix(name, METADATA_PREFIX);
		ssize_t size = key ? getxattr(entry->path, name, value, sizeof(value)) : -1;
		Oci__StringEntry *pair;

		if (size < 0)
			continue;
		pair = bh_message_new(&oci__string_entry__descriptor);
		pair->key = bh_strdup(key);
		pair->value = bh_format("%.*s", (int)size, value);
		entry->metadata =
			bh_realloc(entry->metadata, entry->n_metadata + 1, sizeof(void *));
		entry->metadata[entry->n_metadata++] = pair;
	}
}

/* A link that leads nowhere shows its own text. */
static void add_target(Envd__Entry *entry)
{
	char text[PATH_MAX] = "";
	struct stat found;

	entry->target = realpath(entry->path, NULL);
	if (!entry->target && readlink(entry->path, text, sizeof(text) - 1) > 0)
		entry->target = bh_strdup(text);
	entry->has_target_mode = stat(entry->path, &found) == 0;
	entry->target_mode = entry->has_target_mode ? found.st_mode : 0;
}

int64_t entry_modified_ns(const struct stat *found)
{
	int64_t most_s = INT64_MAX / BH_NS_PER_S - 1;

	return bh_max(bh_min(found->st_mtim.tv_sec, most_s), -most_s) * BH_NS_PER_S +
	       found->st_mtim.tv_nsec;
}

Envd__Entry *entry_describe(const char *path, struct owners *owners)
{
	Envd__Entry *entry;
	struct stat found;

	if (lstat(path, &found) < 0)
		return NULL;
	owners_look_up(owners, found.st_uid, found.st_gid);
	entry = bh_message_new(&envd__entry__descriptor);
	entry->path = bh_strdup(path);
	entry->mode = found.st_mode;
	entry->size = found.st_size;
	entry->modified_ns = entry_modified_ns(&found);
	entry->owner = bh_strdup(owners->user);
	entry->group = bh_strdup(owners->group);
	if (S_ISLNK(found.st_mode))
		add_target(entry);
	add_metadata(entry);
	return entry;
}

int entry_set_metadata(int fd, Oci__StringEntry *const *metadata, size_t count, struct bh_err *err)
{
	char names[METADATA_SIZE_MAX];
	ssize_t names_size = flistxattr(fd, names, sizeof(names));

	for (const char *name = names; name - names < names_size; name += strlen(name) + 1)
		if (bh_skip_prefix(name, METADATA_PREFIX) && fremovexattr(fd, name) < 0)
			return bh_fail(err, errno, "remove the old metadata");
	for (size_t i = 0; i < count; i++) {
		bh_auto(bh_freep) char *name = bh_format(METADATA_PREFIX "%s", metadata[i]->key);

		if (fsetxattr(fd, name, metadata[i]->value, strlen(metadata[i]->value), 0) < 0)
			return bh_fail(err, errno == ERANGE ? EINVAL : errno,
				       "set the metadata \"%s\"", metadata[i]->key);
	}
	return 0;
}
