#include "fs/journal/recorder.h"

#include <fcntl.h>
#include <limits.h>

#include "base/alloc.h"
#include "base/path.h"
#include "journal/journal.h"

/* A mount. Its changes are recorded unless host_path is empty. */
struct fs_recorded {
	char *share_path, *host_path;
};

static int read_path(int fd, char out[static PATH_MAX])
{
	int size = fs_result(readlinkat(AT_FDCWD, fs_fd_path(fd).text, out, PATH_MAX));

	if (size < 0 || size == PATH_MAX)
		return -ENAMETOOLONG;
	out[size == 1 ? 0 : size] = '\0';
	return 0;
}

/* Returns the innermost mount that a path of the share lies in, or NULL. */
static const struct fs_recorded *find_mount(const struct fs_recorder *recorder, const char *path)
{
	const struct fs_recorded *found = NULL;

	for (size_t i = 0; i < recorder->mount_count; i++) {
		const struct fs_recorded *mount = &recorder->mounts[i];

		if (bh_path_within(path, mount->share_path) &&
		    (!found || bh_path_within(mount->share_path, found->share_path)))
			found = mount;
	}
	return found;
}

/* Checks that a path leads to a descriptor's file. It does not once that name has been removed. */
static int check_path(const struct fs_recorder *recorder, const char *path, int fd)
{
	struct statx held, named;

	if (fs_stat(fd, "", &held) < 0 || held.stx_nlink == 0)
		return -ENOENT;
	if (fs_stat(recorder->core->root_fd->fd, path + 1, &named) < 0 ||
	    named.stx_ino != held.stx_ino || fs_device_of(&named) != fs_device_of(&held))
		return -ESTALE;
	return 0;
}

static int locate(void *context, int fd, char **out)
{
	const struct fs_recorder *recorder = context;
	char root[PATH_MAX], whole[PATH_MAX];
	int result = read_path(recorder->core->root_fd->fd, root) ?: read_path(fd, whole);
	const char *path = result == 0 ? bh_skip_prefix(whole, root) : NULL;
	const struct fs_recorded *mount = path ? find_mount(recorder, path) : NULL;

	if (!mount || !*mount->host_path)
		return result ?: -ENOENT;
	result = check_path(recorder, path, fd);
	if (result == 0)
		*out = bh_format("%s%s", mount->host_path, path + strlen(mount->share_path));
	return result;
}

void fs_recorder_start(struct fs_recorder *recorder, struct fs_core *core,
		       const struct fs_journal_config *config)
{
	const struct journal_host host = { "", locate, recorder, config->contents_max };

	recorder->core = core;
	for (const char *const *paths = config->paths; paths[0] && paths[1]; paths += 2) {
		recorder->mounts = bh_realloc(recorder->mounts, recorder->mount_count + 1,
					      sizeof(*recorder->mounts));
		recorder->mounts[recorder->mount_count++] =
			(struct fs_recorded){ bh_strdup(paths[0]), bh_strdup(paths[1]) };
	}
	recorder->journal = journal_new(config->fd, config->contents_fd, &host);
}

void fs_recorder_destroy(struct fs_recorder *recorder)
{
	journal_free(recorder->journal);
	for (size_t i = 0; i < recorder->mount_count; i++) {
		free(recorder->mounts[i].share_path);
		free(recorder->mounts[i].host_path);
	}
	free(recorder->mounts);
}
