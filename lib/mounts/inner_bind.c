#include "mounts/inner_bind.h"

#include <sys/mount.h>

#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"
#include "mounts/flags.h"
#include "protocol/volume.h"

/* The spec has been checked, so its options parse. */
static struct oci_mount_options options_of(const Oci__Mount *mount)
{
	struct oci_mount_options options;
	struct bh_err ignored;

	oci_mount_parse(mount, &options, &ignored);
	return options;
}

static char *from_bundle(const char *bundle, const char *path)
{
	return *path == '/' ? bh_strdup(path) : bh_format("%s/%s", bundle, path);
}

/*
 * Returns where a bind's source lies in the root, or NULL. The image's symlinks stay in the root.
 */
static char *place_in_root(const Oci__Mount *mount, const char *bundle, const char *root)
{
	bh_auto(bh_freep) char *source = from_bundle(bundle, mount->source ?: "");
	bh_auto(bh_closep) int root_fd = -1;
	struct bh_err ignored; /* opening the source will tell */
	char *path = NULL;

	if (bh_path_within(source, root) && !strstr(source, "/.."))
		root_fd = open(root, O_PATH | O_CLOEXEC);
	if (root_fd >= 0) {
		bh_auto(bh_freep) char *inside = bh_path_relocate(source, root, "/");

		bh_resolve_in_root(root_fd, inside, &path, &ignored);
	}
	return path;
}

/* Makes a bind show a path of the container that lies in an earlier mount. */
static void redirect(Oci__Mount *bind, const Oci__Mount *earlier, const char *path)
{
	struct oci_mount_options own = options_of(bind), inherited = options_of(earlier);

	free(bind->source);
	if (inherited.bind)
		bind->source = bh_path_relocate(path, earlier->destination, earlier->source ?: "");
	else
		bind->source = bh_format(VOLUME_OWN_ROOT "%s/", path);
	mount_flags_impose(bind, mount_flags_asked(&inherited) & ~own.cleared);
}

/* Returns the index of the last mount before end that a path lies in, or -1. */
static ssize_t find_covering(const Oci__Spec *spec, size_t end, const char *path)
{
	while (end-- > 0)
		if (!(options_of(spec->mounts[end]).set & MS_REMOUNT) &&
		    bh_path_within(path, spec->mounts[end]->destination))
			return (ssize_t)end;
	return -1;
}

static void insert(Oci__Spec *spec, size_t at, Oci__Mount *mount)
{
	spec->mounts = bh_realloc(spec->mounts, spec->n_mounts + 1, sizeof(void *));
	memmove(&spec->mounts[at + 1], &spec->mounts[at], (spec->n_mounts++ - at) * sizeof(void *));
	spec->mounts[at] = mount;
}

/* Returns how many mounts it has added after this one. */
static size_t resolve(Oci__Spec *spec, size_t index, const char *path)
{
	ssize_t covering = find_covering(spec, index, path);
	Oci__Mount *bind = spec->mounts[index];
	size_t added = 0;

	for (size_t i = (size_t)(covering + 1); i < index && options_of(bind).recursive; i++) {
		const Oci__Mount *beneath = spec->mounts[i];
		Oci__Mount *copy;

		if (!bh_path_within(beneath->destination, path) ||
		    find_covering(spec, index, beneath->destination) != (ssize_t)i)
			continue;
		copy = bh_message_copy(bind);
		free(copy->destination);
		copy->destination = bh_path_relocate(beneath->destination, path, bind->destination);
		redirect(copy, beneath, beneath->destination);
		insert(spec, index + ++added, copy);
	}
	if (covering >= 0)
		redirect(bind, spec->mounts[covering], path);
	return added;
}

void inner_binds_resolve(Oci__Spec *spec, const char *bundle)
{
	bh_auto(bh_freep) char *root =
		spec->root->path ? from_bundle(bundle, spec->root->path) : NULL;

	/* With the host's "/" as the root, every source would seem to lie in it. */
	for (size_t i = 0; root && !bh_streq(root, "/") && i < spec->n_mounts; i++) {
		bh_auto(bh_freep) char *path =
			options_of(spec->mounts[i]).bind
				? place_in_root(spec->mounts[i], bundle, root)
				: NULL;

		if (path)
			i += resolve(spec, i, path);
	}
}
