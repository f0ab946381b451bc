#include "fs/protect.h"

#include <fcntl.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "fs/resolve.h"
#include "fs/rule.h"

/* A rename may come between reading a path and checking it. */
#define TRIES_MAX 3

void fs_server_protect(struct fs_server *server, const char *top, const char *host_top,
		       const char *const *patterns)
{
	struct fs_rule *rule = fs_rule_new(top, host_top, patterns);
	fs_guard(server);

	rule->next = server->rules;
	server->rules = rule;
	server->protecting = true;
}

/* It must not wait for a request, so a later call may have to free them. */
void fs_server_unprotect(struct fs_server *server, const char *folder)
{
	bool unused = pthread_rwlock_trywrlock(&server->rules_lock) == 0;
	struct fs_rule *rule, *next, *kept = NULL;
	fs_guard(server);

	LL_FOREACH(server->rules, rule)
		rule->lifted |= bh_path_within(rule->top, folder);
	if (!unused)
		return;
	LL_FOREACH_SAFE(server->rules, rule, next) {
		if (rule->lifted)
			fs_rule_free(rule);
		else
			LL_PREPEND(kept, rule);
	}
	server->rules = kept;
	pthread_rwlock_unlock(&server->rules_lock);
}

void fs_server_report_refusals(struct fs_server *server, int socket_fd)
{
	struct fs_fd *old;

	fs_lock(server);
	old = server->refusals;
	server->refusals = fs_fd_new(socket_fd);
	fs_unlock(server);
	fs_fd_put(old);
}

void fs_protect_clear(struct fs_server *server)
{
	struct fs_rule *rule, *next;

	LL_FOREACH_SAFE(server->rules, rule, next)
		fs_rule_free(rule);
	fs_fd_put(server->refusals);
}

static int refuse(struct fs_server *server, const char *path)
{
	bh_auto(fs_fd_putp) struct fs_fd *socket = NULL;

	fs_lock(server);
	socket = server->refusals ? fs_fd_get(server->refusals) : NULL;
	fs_unlock(server);
	if (socket)
		bh_write_all(socket->fd, path, strlen(path)); /* one packet; SIGPIPE is blocked */
	return -EPERM;
}

static bool read_path(int fd, char out[static PATH_MAX])
{
	ssize_t size = readlinkat(AT_FDCWD, fs_fd_path(fd).text, out, PATH_MAX);

	if (size <= 0 || size == PATH_MAX)
		return false;
	out[size == 1 ? 0 : size] = '\0';
	return true;
}

/* The path of a file in a mount that has been taken out of the share starts from that mount. */
static bool leads_to_mount(struct fs_server *server, const char *path, const struct statx *stat)
{
	const char *end = fs_is_mount_root(stat) ? strchr(path, '\0') : strrchr(path, '/');
	bh_auto(bh_freep) char *dir = bh_format(".%.*s", (int)((end ?: path) - path), path);
	struct statx found;

	return fs_stat(server->root_fd->fd, dir, &found) == 0 &&
	       found.stx_mnt_id == stat->stx_mnt_id;
}

/* A descriptor's path in the share: "" for its root. NULL if it has none that can be trusted. */
static char *locate(struct fs_server *server, int fd, const struct statx *stat)
{
	char root[PATH_MAX], path[PATH_MAX];

	for (int try = 0; try < TRIES_MAX; try++) {
		const char *inside = read_path(server->root_fd->fd, root) && read_path(fd, path)
					     ? bh_skip_prefix(path, root)
					     : NULL;

		if (inside && leads_to_mount(server, inside, stat))
			return bh_strdup(inside);
	}
	return NULL;
}

/* The part of a path that lies within a rule's tree, or NULL. */
static const char *within(const struct fs_rule *rule, const char *path)
{
	return bh_path_within(path, rule->top) ? path + strlen(rule->top) : NULL;
}

/* The strictest verdict of any rule on what a path holds. */
static enum fs_verdict judge_content(struct fs_server *server, const char *path)
{
	enum fs_verdict verdict = FS_FREE;

	for (struct fs_rule *rule = server->rules; rule; rule = rule->next) {
		enum fs_verdict own;

		/* Even before a change elsewhere, which may be to a hard link. */
		fs_rule_survey(rule, server->root_fd->fd);
		own = within(rule, path) ? fs_rule_judge(rule, within(rule, path)) : FS_FREE;
		verdict = bh_max(verdict, own);
	}
	return verdict;
}

/* The same for the name itself. A tree must stay where its rule looks for it. */
static enum fs_verdict judge(struct fs_server *server, const char *path)
{
	enum fs_verdict verdict = judge_content(server, path);

	for (struct fs_rule *rule = server->rules; rule; rule = rule->next) {
		if (bh_path_within(rule->top, path))
			verdict = bh_max(verdict, FS_WAY);
	}
	return verdict;
}

static char *locate_name(struct fs_server *server, int dir_fd, const char *name)
{
	struct statx stat;
	bh_auto(bh_freep) char *dir =
		fs_stat(dir_fd, "", &stat) == 0 ? locate(server, dir_fd, &stat) : NULL;

	return dir ? bh_format("%s/%s", dir, name) : NULL;
}

void fs_protect_end(struct fs_request *request)
{
	if (request->holds_rules)
		pthread_rwlock_unlock(&request->server->rules_lock);
	request->holds_rules = false;
}

static void hold_rules(struct fs_request *request, int (*lock)(pthread_rwlock_t *))
{
	fs_protect_end(request);
	lock(&request->server->rules_lock);
	request->holds_rules = true;
}

int fs_protect_check_name(struct fs_request *request, int dir_fd, const char *name, mode_t type)
{
	enum fs_verdict refused = S_ISDIR(type)	  ? FS_PROTECTED
				  : S_ISLNK(type) ? FS_PASSAGE
						  : FS_WAY;
	struct fs_server *server = request->server;
	bh_auto(bh_freep) char *path = NULL;
	bool allowed;

	if (!server->protecting)
		return 0;
	hold_rules(request, pthread_rwlock_rdlock);
	path = locate_name(server, dir_fd, name);
	allowed = path && judge(server, path) < refused;
	if (!allowed || S_ISREG(type))
		fs_protect_end(request);
	return allowed ? 0 : refuse(server, path ?: name);
}

struct move_end {
	int dir_fd;
	const char *name;
	char *path;
	enum fs_verdict verdict;
};

/* To, from or along a passage only plain files move, as git's lock files do. */
static bool may_move(struct fs_server *server, const struct move_end *end, bool by_passage)
{
	struct statx stat = { 0 };

	if (end->verdict > FS_PASSAGE)
		return false;
	if (by_passage)
		return fs_stat(end->dir_fd, end->name, &stat) == -ENOENT || S_ISREG(stat.stx_mode);
	for (struct fs_rule *rule = server->rules; rule; rule = rule->next) {
		const char *inside = within(rule, end->path);

		if (inside && fs_rule_protects_beneath(rule, end->dir_fd, end->name, inside))
			return false;
	}
	return true;
}

/* The path at which a move is refused, or NULL. */
static const char *check_move(struct fs_request *request, struct move_end *from,
			      struct move_end *to)
{
	struct fs_server *server = request->server;
	bool by_passage;

	if (!from->path || !to->path)
		return from->name;
	from->verdict = judge(server, from->path);
	to->verdict = judge(server, to->path);
	by_passage = from->verdict == FS_PASSAGE || to->verdict == FS_PASSAGE;
	/* Or another request could put a folder or a symlink where we saw a plain file. */
	if (by_passage)
		hold_rules(request, pthread_rwlock_wrlock);
	if (!may_move(server, to, by_passage))
		return to->path;
	return may_move(server, from, by_passage) ? NULL : from->path;
}

int fs_protect_check_move(struct fs_request *request, int from_fd, const char *from, int to_fd,
			  const char *to)
{
	struct fs_server *server = request->server;
	bh_auto(bh_freep) char *from_path = NULL;
	bh_auto(bh_freep) char *to_path = NULL;
	const char *refused;

	if (!server->protecting)
		return 0;
	hold_rules(request, pthread_rwlock_rdlock);
	from_path = locate_name(server, from_fd, from);
	to_path = locate_name(server, to_fd, to);
	refused = check_move(request, &(struct move_end){ from_fd, from, from_path },
			     &(struct move_end){ to_fd, to, to_path });
	if (!refused)
		return 0;
	fs_protect_end(request);
	return refuse(server, refused);
}

static bool may_change(struct fs_server *server, const char *path, const struct statx *stat)
{
	bh_guard_shared(&server->rules_lock);

	if (judge_content(server, path) >= (S_ISDIR(stat->stx_mode) ? FS_PROTECTED : FS_WAY))
		return false;
	for (struct fs_rule *rule = server->rules; rule; rule = rule->next) {
		if (fs_rule_protects_inode(rule, stat))
			return false;
	}
	return true;
}

int fs_protect_check_file(struct fs_server *server, int fd)
{
	bh_auto(bh_freep) char *path = NULL;
	struct statx stat;
	int result;

	if (!server->protecting)
		return 0;
	result = fs_stat(fd, "", &stat);
	if (result < 0 || stat.stx_nlink == 0)
		return result;
	path = locate(server, fd, &stat);
	return path && may_change(server, path, &stat) ? 0 : refuse(server, path ?: "?");
}
