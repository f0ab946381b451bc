#include "fs/nodes/resolve.h"

#include <fcntl.h>
#include <limits.h>
#include <utlist.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "fs/nodes/device.h"
#include "fs/nodes/handle.h"
#include "fs/nodes/public.h"
#include "fs/nodes/superblock.h"

/* A file counts as lost once this many of its names have been tried. */
#define NAMES_TRIED_MAX 32
/* A search for a file starts again this often if the guest renames something meanwhile. */
#define SEARCHES_MAX 16

/* A copy of one of a node's names, for use without the lock. Both nodes have a reference. */
struct step {
	struct fs_node *dir;
	struct fs_node *node;
	char name[NAME_MAX + 1];
};

static int examine(struct fs_nodes *nodes, int dir_fd, const char *name, struct fs_found *found,
		   struct fs_fd **out)
{
	bh_auto(bh_closep) int fd = -1;
	int result;

	if (!out) {
		result = fs_stat_for_guest(dir_fd, name, &found->stat);
		if (result < 0 || !fs_is_mount_root(&found->stat))
			return result;
	}
	fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	result = fs_stat_for_guest(fd, "", &found->stat);
	if (result == 0 && fs_is_mount_root(&found->stat))
		result = fs_mount_examine(&nodes->mounts, fd, found);
	if (result == 0 && out)
		*out = fs_fd_new(bh_take_fd(&fd));
	return result;
}

int fs_find(struct fs_nodes *nodes, struct fs_node *dir, struct fs_fd *dir_fd, const char *name,
	    struct fs_found *found, struct fs_fd **out)
{
	return nodes->upcalls->find_seen(nodes->upcalls->context, dir, dir_fd, name, found, out);
}

int fs_find_at(struct fs_nodes *nodes, const struct fs_node *dir, int dir_fd, const char *name,
	       struct fs_found *found, struct fs_fd **out)
{
	int result;

	found->mount = dir->mount;
	found->located = false;
	result = examine(nodes, dir_fd, name, found, out);
	if (result == 0 && (result = fs_public_check(nodes, dir, name, found)) < 0 && out)
		fs_fd_put(bh_take(out));
	if (result == 0)
		fs_superblock_assign(&nodes->mounts, dir, found);
	return result;
}

static void step_init(struct step *step, const struct fs_name *name)
{
	step->dir = fs_node_get(name->dir);
	step->node = fs_node_get(name->node);
	memcpy(step->name, name->text, strlen(name->text) + 1);
}

static void step_release(struct fs_nodes *nodes, struct step *step)
{
	fs_guard(nodes->core);
	fs_node_put(nodes, step->node);
	fs_node_put(nodes, step->dir);
}

void fs_rename_begin(struct fs_nodes *nodes, struct fs_node *from, struct fs_node *to)
{
	fs_guard(nodes->core);
	from->renaming++;
	to->renaming++;
}

void fs_rename_end(struct fs_nodes *nodes, struct fs_node *from, struct fs_node *to)
{
	from->renaming--;
	to->renaming--;
	nodes->renames++;
	pthread_cond_broadcast(&nodes->renamed);
}

static void await_renaming(struct fs_nodes *nodes, const struct fs_node *dir)
{
	fs_guard(nodes->core);
	uint32_t version = dir->version;

	while (dir->renaming && dir->version == version)
		pthread_cond_wait(&nodes->renamed, &nodes->core->lock);
}

/* Finds a step's name in dir_fd, and checks that it is still the node. out and stat may be NULL. */
static int step_take(struct fs_nodes *nodes, const struct step *step, struct fs_fd *dir_fd,
		     struct fs_fd **out, struct statx *stat)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct fs_found found;
	int result = fs_find(nodes, step->dir, dir_fd, step->name, &found, out ? &fd : NULL);

	if (result == -ENOENT || (result == 0 && !fs_node_matches(step->node, &found.stat))) {
		await_renaming(nodes, step->dir);
		return -ESTALE;
	}
	if (result < 0)
		return result;
	if (stat)
		*stat = found.stat;
	if (out)
		*out = bh_take(&fd);
	return 0;
}

/* Lists the steps from dir up to the nearest directory that is open, and returns that one. */
static struct fs_fd *plan_walk(struct fs_nodes *nodes, struct fs_node *dir, struct bh_buf *steps)
{
	fs_guard(nodes->core);
	struct fs_fd *fd;

	while (!(fd = fs_cache_find(&nodes->cache, dir)) && dir->names) {
		step_init(bh_buf_reserve(steps, sizeof(struct step)), dir->names);
		bh_buf_commit(steps, sizeof(struct step));
		dir = dir->names->dir;
	}
	return fd;
}

static int descend(struct fs_nodes *nodes, const struct step *step, struct fs_fd **fd)
{
	bh_auto(fs_fd_putp) struct fs_fd *parent = bh_take(fd);
	int result = step_take(nodes, step, parent, fd, NULL);

	if (result == 0) {
		fs_guard(nodes->core);
		fs_cache_add(&nodes->cache, step->node, *fd, false);
	}
	return result;
}

static int walk_to(struct fs_nodes *nodes, struct fs_node *dir, struct fs_fd **out)
{
	bh_auto(bh_buf_free) struct bh_buf plan = { 0 };
	struct fs_fd *fd = plan_walk(nodes, dir, &plan);
	struct step *steps = (struct step *)plan.data;
	int result = fd ? 0 : -ESTALE;

	for (size_t i = plan.size / sizeof(*steps); i-- > 0;) {
		if (result == 0)
			result = descend(nodes, &steps[i], &fd);
		step_release(nodes, &steps[i]);
	}
	if (result == 0)
		*out = fd;
	return result;
}

static bool suits(const struct fs_mount *mount, struct fs_purpose purpose)
{
	if (purpose.mount)
		return mount->number == purpose.mount;
	return !purpose.change || !mount->read_only;
}

/* Picks the node's next name, after skipping some, among those that do or do not suit. */
static bool pick_name(struct fs_nodes *nodes, struct fs_node *node, struct fs_purpose purpose,
		      bool suitable, unsigned skip, struct step *out)
{
	fs_guard(nodes->core);
	struct fs_name *name;

	DL_FOREACH(node->names, name) {
		if (suits(&name->mount, purpose) == suitable && skip-- == 0) {
			step_init(out, name);
			return true;
		}
	}
	return false;
}

static int open_by_name(struct fs_nodes *nodes, struct fs_node *node, struct fs_purpose purpose,
			bool suitable, struct fs_fd **out, struct statx *stat)
{
	int result = -ESTALE;
	struct step step;

	for (unsigned i = 0; result == -ESTALE && i < NAMES_TRIED_MAX &&
			     pick_name(nodes, node, purpose, suitable, i, &step);
	     i++) {
		bh_auto(fs_fd_putp) struct fs_fd *dir = NULL;

		result = walk_to(nodes, step.dir, &dir);
		if (result == 0)
			result = step_take(nodes, &step, dir, out, stat);
		step_release(nodes, &step);
	}
	return result;
}

static int hand_over(struct fs_fd *fd, struct fs_fd **out, struct statx *stat)
{
	int result = fd ? 0 : -ESTALE;

	if (fd && stat)
		result = fs_stat_for_guest(fd->fd, "", stat);
	if (result == 0 && out)
		*out = fd;
	else
		fs_fd_put(fd);
	return result;
}

/* Returns a descriptor that the node has already, or NULL. */
static struct fs_fd *find_held(struct fs_nodes *nodes, struct fs_node *node)
{
	fs_guard(nodes->core);
	return node->handles ? fs_fd_get(node->handles->fd) : fs_cache_find(&nodes->cache, node);
}

/* Returns the descriptor of a writable handle, whose mount must allow changes, or NULL. */
static struct fs_fd *find_writer(struct fs_nodes *nodes, struct fs_node *node)
{
	fs_guard(nodes->core);
	struct fs_handle *handle;

	DL_SEARCH_SCALAR(node->handles, handle, writable, true);
	return handle ? fs_fd_get(handle->fd) : NULL;
}

static int open_file(struct fs_nodes *nodes, struct fs_node *node, struct fs_purpose purpose,
		     struct fs_fd **out, struct statx *stat)
{
	int result = -ESTALE;

	if (!purpose.change)
		result = hand_over(find_held(nodes, node), out, stat);
	else if (!purpose.mount && !purpose.current_name)
		result = hand_over(find_writer(nodes, node), out, stat);
	if (result == -ESTALE)
		result = open_by_name(nodes, node, purpose, true, out, stat);
	if (result == -ESTALE && purpose.change)
		result = open_by_name(nodes, node, purpose, false, out, stat);
	if (result == -ESTALE && purpose.change)
		result = hand_over(find_held(nodes, node), out, stat);
	return result;
}

static int open_once(struct fs_nodes *nodes, struct fs_node *node, struct fs_purpose purpose,
		     struct fs_fd **out, struct statx *stat)
{
	struct fs_fd *fd = NULL;
	int result;

	if (!fs_is_dir(node))
		return open_file(nodes, node, purpose, out, stat);
	result = walk_to(nodes, node, &fd);
	return result < 0 ? result : hand_over(fd, out, stat);
}

int fs_node_open(struct fs_nodes *nodes, struct fs_node *node, struct fs_purpose purpose,
		 struct fs_fd **out, struct statx *stat)
{
	for (int search = 0; search < SEARCHES_MAX; search++) {
		unsigned renames = nodes->renames;
		int result = open_once(nodes, node, purpose, out, stat);

		if (result != -ESTALE)
			return result;
		if (renames == nodes->renames)
			break;
	}
	nodes->stale_ms = bh_now_ms();
	return -ESTALE;
}

int fs_node_stat(struct fs_nodes *nodes, struct fs_node *node, struct statx *out)
{
	return fs_node_open(nodes, node, FS_TO_READ, NULL, out);
}

int fs_dir_open(struct fs_nodes *nodes, struct fs_node *dir, struct fs_fd **out)
{
	return fs_is_dir(dir) ? fs_node_open(nodes, dir, FS_TO_READ, out, NULL) : -ENOTDIR;
}
