#include "fs/ops/namespace.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/clock.h"
#include "fs/hold/change.h"
#include "fs/hold/move.h"
#include "fs/nodes/device.h"
#include "fs/nodes/resolve.h"
#include "fs/ops/bridge.h"
#include "fs/ops/lookup.h"
#include "fs/ops/open.h"
#include "fs/ops/place.h"
#include "fs/request/acl.h"
#include "fs/request/caller.h"
#include "fs/watch/propagate.h"

#define RENAME_FLAGS (RENAME_NOREPLACE | RENAME_EXCHANGE | RENAME_WHITEOUT)

/* Sets the caller's umask, and returns the permissions to ask the host for. */
static mode_t prepare_mode(const struct fs_place *place, mode_t mode, mode_t mask, mode_t usual)
{
	fs_set_umask(mask);
	return fs_acl_creation_mode(place->dir, place->fd->fd, mode & ALLPERMS, mask, usual);
}

/* Opens the place of a new file, and gives the site at which to make it. */
static int open_to_make(struct fs_server *server, struct fs_request *request, mode_t type,
			struct fs_place *place, struct fs_site *site)
{
	return fs_place_open_to_change(server, request, request->node, type, place)
		       ?: fs_hold_prepare(&place->folder, place->name, type, site);
}

/* Answers a request that has made a name. socket_fd is what is bound to that, or -1. */
static int reply_new(struct fs_server *server, struct fs_request *request,
		     const struct fs_place *place, int socket_fd)
{
	struct fuse_entry_out out;
	struct fs_site site;
	int result = fs_folder_resolve(&place->folder, place->name, &site)
			     ?: fs_entry_look_up(server, place, &out);

	if (result != 0)
		return result;
	fs_owners_note_new(&server->owners, request, site.dir_fd, site.name, &out.attr);
	fs_propagate_name(&server->watches, FS_FEED_CREATE, S_ISDIR(out.attr.mode), place->dir,
			  place->name, NULL, NULL);
	if (socket_fd >= 0)
		fs_bridge_hand_over(server, request, out.nodeid, socket_fd);
	return fs_reply(request, &out, sizeof(out));
}

/* made is 0 or -errno. */
static int reply_made(struct fs_server *server, struct fs_request *request,
		      const struct fs_place *place, int made)
{
	return made ?: reply_new(server, request, place, -1);
}

int fs_op_mknod(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_mknod_in *in = request->args;
	bh_auto(fs_place_close) struct fs_place place = { 0 };
	bool whiteout = S_ISCHR(in->mode) && in->rdev == 0;
	bool device = (S_ISCHR(in->mode) || S_ISBLK(in->mode)) && !whiteout;
	struct fs_site site;
	int result = open_to_make(server, request, S_IFREG, &place, &site);
	bh_auto(bh_closep) int socket_fd = -1;
	mode_t mode;

	if (result != 0)
		return result;
	if (!S_ISREG(in->mode) && !S_ISFIFO(in->mode) && !S_ISSOCK(in->mode) && !whiteout &&
	    !device)
		return -EPERM;
	mode = (in->mode & S_IFMT) | prepare_mode(&place, in->mode, in->umask, DEFFILEMODE);
	journal_scope(journal_make(server->recorder.journal, site.dir_fd, site.name));
	socket_fd = fs_bridge_bind(server, request, site.dir_fd, site.name, mode);
	if (socket_fd != -ENOSYS)
		return socket_fd < 0 ? socket_fd : reply_new(server, request, &place, socket_fd);
	return reply_made(server, request, &place,
			  device ? fs_device_make(site.dir_fd, site.name, mode, in->rdev)
				 : fs_result(mknodat(site.dir_fd, site.name, mode, 0)));
}

int fs_op_mkdir(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_mkdir_in *in = request->args;
	bh_auto(fs_place_close) struct fs_place place = { 0 };
	int result = fs_place_open_to_change(server, request, request->node, S_IFDIR, &place);
	mode_t mode;

	if (result != 0)
		return result;
	mode = prepare_mode(&place, in->mode, in->umask, ACCESSPERMS);
	return reply_made(server, request, &place,
			  fs_hold_make_dir(&place.folder, place.name, mode, in->umask));
}

int fs_op_symlink(struct fs_server *server, struct fs_request *request)
{
	bh_auto(fs_place_close) struct fs_place place = { 0 };
	struct fs_site site;
	int result = open_to_make(server, request, S_IFLNK, &place, &site);
	const char *target = bh_read_string(&request->rest);

	if (result != 0 || !target)
		return result ?: -EINVAL;
	journal_scope(journal_make(server->recorder.journal, site.dir_fd, site.name));
	return reply_made(server, request, &place,
			  fs_result(symlinkat(target, site.dir_fd, site.name)));
}

int fs_op_link(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_link_in *in = request->args;
	bh_auto(fs_place_close) struct fs_place place = { 0 };
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = fs_request_other(server, request, in->oldnodeid);
	struct fs_node *node = request->other;
	struct fs_fd_path path;
	struct fs_site site;

	if (result == 0)
		result = fs_place_open_to_change(server, request, request->node,
						 node->identity.type, &place);
	if (result == 0)
		result = fs_open_to_change(server, request, &fd)
				 ?: fs_hold_prepare(&place.folder, place.name, node->identity.type,
						    &site);
	if (result != 0)
		return result;
	path = fs_fd_path(fd->fd);
	journal_scope(journal_link(server->recorder.journal, fd->fd, site.dir_fd, site.name));
	if (linkat(AT_FDCWD, path.text, site.dir_fd, site.name, AT_SYMLINK_FOLLOW) < 0)
		return -errno;
	/* A node that goes by name is not found by its identity, so it gets the new name here. */
	fs_lock(&server->core);
	if (node->by_name)
		fs_name_set(&server->nodes, place.dir, place.name, node, &place.dir->mount);
	fs_unlock(&server->core);
	return reply_made(server, request, &place, 0);
}

/* Answers with an entry and a handle. It takes opened, which is a descriptor or -errno. */
static int reply_created(struct fs_server *server, struct fs_request *request,
			 const struct fs_place *place, int opened, const struct statx *stat)
{
	const struct fuse_create_in *in = request->args;
	bh_auto(bh_closep) int fd = opened;
	struct fuse_entry_out entry;
	int result = fd < 0 ? fd : fs_entry_from_fd(server, place, fd, &entry);

	if (result == 0)
		result = fs_request_other(server, request, entry.nodeid);
	if (result != 0)
		return result;
	if (!stat)
		fs_owners_note_new(&server->owners, request, fd, "", &entry.attr);
	fs_reply(request, &entry, sizeof(entry));
	return fs_reply_opened(server, request, request->other, bh_take_fd(&fd), in->flags, stat);
}

/* Makes and opens a file. The site's name is "." for O_TMPFILE. */
static int create(struct fs_server *server, struct fs_request *request,
		  const struct fs_place *place, const struct fs_site *site, int flags)
{
	const struct fuse_create_in *in = request->args;
	int result = fs_handle_check_room(&server->handles);
	mode_t mode;

	if (result != 0)
		return result;
	mode = prepare_mode(place, in->mode, in->umask, DEFFILEMODE);
	flags |= fs_open_flags(in->flags) | O_NOFOLLOW | O_CLOEXEC;
	journal_scope(place->name ? journal_make(server->recorder.journal, site->dir_fd, site->name)
				  : NULL);
	return reply_created(server, request, place,
			     fs_result(openat(site->dir_fd, site->name, flags, mode)), NULL);
}

/*
 * Opens a file that the host made just before the guest tried to. The guest has checked no
 * permission on it, so only a plain file of the caller's own is opened. Any other gets ESTALE, on
 * which the guest looks the name up and tries once more.
 */
static int open_existing(struct fs_server *server, struct fs_request *request,
			 const struct fs_place *place)
{
	const struct fuse_create_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *path = NULL;
	const mode_t usable = S_IFREG | S_IRUSR | S_IWUSR;
	struct fs_found found;

	server->nodes.stale_ms = bh_now_ms();
	if (fs_find(&server->nodes, place->dir, place->fd, place->name, &found, &path) != 0 ||
	    (found.stat.stx_mode & (S_IFMT | S_ISUID | S_ISGID | usable)) != usable ||
	    found.stat.stx_uid != request->header.uid || fs_is_mount_root(&found.stat) ||
	    fs_hold_covers(&server->holding, path->fd) ||
	    fs_protect_check_file(&server->protection, request, path->fd) < 0)
		return -ESTALE;
	journal_scope(in->flags & O_TRUNC ? journal_write(server->recorder.journal, path->fd)
					  : NULL);
	return reply_created(server, request, place, fs_reopen(path->fd, fs_open_flags(in->flags)),
			     &found.stat);
}

int fs_op_create(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_create_in *in = request->args;
	bh_auto(fs_place_close) struct fs_place place = { 0 };
	struct fs_site site;
	int result = open_to_make(server, request, S_IFREG, &place, &site);

	if (result == 0)
		result = create(server, request, &place, &site, O_CREAT | O_EXCL);
	if (result == 0)
		fs_propagate_name(&server->watches, FS_FEED_CREATE, false, place.dir, place.name,
				  NULL, NULL);
	return result == -EEXIST && !(in->flags & O_EXCL) ? open_existing(server, request, &place)
							  : result;
}

int fs_op_tmpfile(struct fs_server *server, struct fs_request *request)
{
	bh_auto(fs_place_close) struct fs_place place = { .dir = request->node };
	int result = fs_dir_open(&server->nodes, place.dir, &place.fd)
			     ?: fs_protect_check_file(&server->protection, request, place.fd->fd);

	return result
		       ?: create(server, request, &place, &(struct fs_site){ place.fd->fd, "." },
				 O_TMPFILE);
}

/*
 * Opens the file that is about to lose a name, or returns NULL. The guest may go on using it
 * without a handle, as a working directory or a FIFO. On a network file system it is not opened,
 * since that would leave a name behind.
 */
static struct fs_fd *open_victim(struct fs_server *server, const struct fs_place *place)
{
	struct fs_fd *fd = NULL;
	struct fs_found found;
	struct fs_name *name;
	bool matches;

	if (!place->dir->mount.local ||
	    fs_find(&server->nodes, place->dir, place->fd, place->name, &found, &fd) < 0)
		return NULL;
	fs_lock(&server->core);
	name = fs_name_find(&server->nodes, place->dir, place->name);
	matches = name && fs_node_matches(name->node, &found.stat);
	fs_unlock(&server->core);
	if (!matches)
		fs_fd_put(bh_take(&fd));
	return fd;
}

/* Locked. Caches that descriptor if the name that is about to go is its node's last. */
static void keep_victim(struct fs_server *server, const struct fs_place *place, struct fs_fd *fd)
{
	struct fs_name *name = fs_name_find(&server->nodes, place->dir, place->name);

	if (fd && name && !name->node->names->next)
		fs_cache_add(&server->nodes.cache, name->node, fd, true);
}

static int remove_name(struct fs_server *server, struct fs_request *request, int flags)
{
	bh_auto(fs_place_close) struct fs_place place = { 0 };
	bh_auto(fs_fd_putp) struct fs_fd *victim = NULL;
	mode_t type = flags & AT_REMOVEDIR ? S_IFDIR : S_IFREG;
	int result = fs_place_open_to_change(server, request, request->node, type, &place);

	if (result != 0)
		return result;
	victim = open_victim(server, &place);
	fs_rename_begin(&server->nodes, place.dir, place.dir);
	result = fs_hold_remove(&place.folder, place.name, flags);
	fs_lock(&server->core);
	if (result == 0) {
		keep_victim(server, &place, victim);
		fs_name_unset(&server->nodes, place.dir, place.name);
		place.dir->version++;
	}
	fs_rename_end(&server->nodes, place.dir, place.dir);
	fs_unlock(&server->core);
	if (result == 0)
		fs_propagate_name(&server->watches, FS_FEED_REMOVE, flags & AT_REMOVEDIR, place.dir,
				  place.name, NULL, NULL);
	return result;
}

int fs_op_unlink(struct fs_server *server, struct fs_request *request)
{
	return remove_name(server, request, 0);
}

int fs_op_rmdir(struct fs_server *server, struct fs_request *request)
{
	return remove_name(server, request, AT_REMOVEDIR);
}

static int move_name(struct fs_server *server, struct fs_request *request, uint64_t to_dir_id,
		     unsigned flags)
{
	bh_auto(fs_place_close) struct fs_place from = { 0 };
	bh_auto(fs_place_close) struct fs_place to = { 0 };
	bh_auto(fs_fd_putp) struct fs_fd *victim = NULL;
	struct fs_name *name;
	bool is_dir;
	int result = fs_request_other(server, request, to_dir_id);

	if (result == 0)
		result = fs_place_open(server, request, request->node, &from);
	if (result == 0)
		result = fs_place_open(server, request, request->other, &to);
	if (result == 0)
		result = fs_acl_check(request, from.dir, from.fd->fd, W_OK)
				 ?: fs_acl_check(request, to.dir, to.fd->fd, W_OK);
	if (result == 0)
		result = fs_protect_check_move(&server->protection, request, from.fd->fd, from.name,
					       to.fd->fd, to.name) ?: fs_place_lock(server, &from) ?: fs_place_lock(server, &to);
	if (result != 0)
		return result;
	if (!(flags & RENAME_EXCHANGE))
		victim = open_victim(server, &to);
	fs_rename_begin(&server->nodes, from.dir, to.dir);
	result = fs_hold_move(&from.folder, from.name, &to.folder, to.name, flags);
	fs_lock(&server->core);
	if (result == 0) {
		keep_victim(server, &to, victim);
		fs_name_move(&server->nodes, from.dir, from.name, to.dir, to.name,
			     flags & RENAME_EXCHANGE);
	}
	fs_rename_end(&server->nodes, from.dir, to.dir);
	name = fs_name_find(&server->nodes, to.dir, to.name);
	is_dir = name && fs_is_dir(name->node);
	fs_unlock(&server->core);
	if (result == 0)
		fs_propagate_name(&server->watches, FS_FEED_MOVE, is_dir, from.dir, from.name,
				  to.dir, to.name);
	return result;
}

int fs_op_rename(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_rename_in *in = request->args;

	return move_name(server, request, in->newdir, 0);
}

int fs_op_rename2(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_rename2_in *in = request->args;

	return in->flags & ~RENAME_FLAGS ? -EINVAL
					 : move_name(server, request, in->newdir, in->flags);
}
