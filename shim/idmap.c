#include "idmap.h"

#include <ctype.h>
#include <fcntl.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/message.h"

/* Reads a decimal id, and moves *text past it. */
static bool read_id(const char **text, uint32_t *out)
{
	unsigned long long id;
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	id = strtoull(*text, &end, 10);
	*text = end;
	*out = (uint32_t)id;
	return id <= UINT32_MAX;
}

/* Appends the ranges of "CONTAINER:HOST:SIZE[,...]". */
static bool read_ranges(const char *text, Oci__IdMapping ***ranges, size_t *count)
{
	do {
		Oci__IdMapping *range = bh_message_new(&oci__id_mapping__descriptor);

		*ranges = bh_realloc(*ranges, *count + 1, sizeof(void *));
		(*ranges)[(*count)++] = range;
		if (!read_id(&text, &range->container_id) || *text++ != ':' ||
		    !read_id(&text, &range->host_id) || *text++ != ':' ||
		    !read_id(&text, &range->size))
			return false;
	} while (*text++ == ',');
	return text[-1] == '\0';
}

static bool add_option(Oci__Mount *mount, const char *option)
{
	const char *ranges;

	if ((ranges = bh_skip_prefix(option, "uidmap=")))
		return read_ranges(ranges, &mount->uid_mappings, &mount->n_uid_mappings);
	if ((ranges = bh_skip_prefix(option, "gidmap=")))
		return read_ranges(ranges, &mount->gid_mappings, &mount->n_gid_mappings);
	bh_strings_add(&mount->options, &mount->n_options, option);
	return true;
}

int idmap_parse(const Task__Mount *given, Oci__Mount **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Mount *mount = bh_message_new(&oci__mount__descriptor);

	mount->type = bh_strdup(given->type);
	mount->source = bh_strdup(given->source);
	for (size_t i = 0; i < given->n_options; i++)
		if (!add_option(mount, given->options[i]))
			return bh_refuse(err, EINVAL,
					 "the option %s is not a list of CONTAINER_ID:HOST_ID:SIZE",
					 given->options[i]);
	if (!mount->n_uid_mappings != !mount->n_gid_mappings)
		return bh_refuse(err, EINVAL, "the options uidmap and gidmap must come together");
	*out = bh_take(&mount);
	return 0;
}

int idmap_clone(const char *path, bool recursive, int user_fd, struct bh_err *err)
{
	struct mount_attr change = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = user_fd };
	unsigned depth = recursive ? AT_RECURSIVE : 0;
	bh_auto(bh_closep) int fd =
		open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | depth);

	if (fd < 0)
		return bh_fail(err, errno, "open %s", path);
	if (mount_setattr(fd, "", AT_EMPTY_PATH | depth, &change, sizeof(change)) < 0)
		return bh_fail(
			err, errno,
			"map the owners in %s, which needs root and a file system that supports idmapped mounts",
			path);
	return bh_take_fd(&fd);
}

static int map_layer(const char *path, int user_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = idmap_clone(path, false, user_fd, err);

	if (fd < 0)
		return fd;
	if (move_mount(fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) < 0)
		return bh_fail(err, errno, "mount on %s", path);
	return 0;
}

int idmap_layers(const Oci__Mount *overlay, int user_fd, struct bh_err *err)
{
	for (size_t i = 0; i < overlay->n_options; i++) {
		bh_auto(bh_freep) char *layers =
			bh_strdup(bh_skip_prefix(overlay->options[i], "lowerdir="));

		for (char *rest = layers, *layer; (layer = strsep(&rest, ":"));)
			if (*layer && map_layer(layer, user_fd, err) < 0)
				return bh_err_result(err);
	}
	return 0;
}
