#include "fs/protect/protect.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "fs/nodes/resolve.h"
#include "fs/protect/rule.h"
#include "policy/pattern.h"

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
		rule->removed |= bh_path_within(rule->top, folder);
	if (!unused)
		return;
	LL_FOREACH_SAFE(server->rules, rule, next) {
		if (rule->removed)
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

static int refuse(struct fs_request *request, const char *path)
{
	bh_auto(fs_fd_putp) struct fs_fd *socket = NULL;
	struct fs_server *server = request->server;

	fs_protect_end(request); /* the write may block */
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
	enum fs_verdict verdict = FS_UNPROTECTED;

	for (struct fs_rule *rule = server->rules; rule; rule = rule->next) {
		enum fs_verdict own;

		/* Even before a change elsewhere, which may be to a hard link. */
		fs_rule_scan(rule, server->root_fd->fd);
		own = within(rule, path) ? fs_rule_judge(rule, within(rule, path)) : FS_UNPROTECTED;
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
			verdict = bh_max(verdict, FS_ANCESTOR);
	}
	return verdict;
}

/* A name in a folder, as the rules see it. */
struct subject {
	int dir_fd;
	const char *name;
	uint64_t dir_key; /* folders that share one only wait for each other */
	char *path;	  /* NULL if it has none that can be trusted */
};

static struct subject locate_name(struct fs_server *server, int dir_fd, const char *name)
{
	struct statx stat = { 0 };
	bh_auto(bh_freep) char *dir =
		fs_stat(dir_fd, "", &stat) == 0 ? locate(server, dir_fd, &stat) : NULL;
	uint64_t device = makedev(stat.stx_dev_major, stat.stx_dev_minor);

	return (struct subject){ dir_fd, name, stat.stx_ino ^ device << 32,
				 dir ? bh_format("%s/%s", dir, name) : NULL };
}

static void subject_free(struct subject *subject)
{
	free(subject->path);
}

/* Locked. */
static bool is_claimed(const struct fs_server *server, uint64_t dir_key)
{
	const struct fs_request *other = server->claimants;

	while (other && other->claimed[0] != dir_key && other->claimed[1] != dir_key)
		other = other->next_claimant;
	return other;
}

/*
 * Some verdicts depend on what a folder holds, which must not change between the check and the
 * deed. An honest kernel locks the folders itself, and so hardly ever waits here.
 */
static void claim(struct fs_request *request, const struct subject *one,
		  const struct subject *other)
{
	struct fs_server *server = request->server;
	fs_guard(server);

	while (is_claimed(server, one->dir_key) || is_claimed(server, other->dir_key))
		pthread_cond_wait(&server->claim_ended, &server->lock);
	request->claimed[0] = one->dir_key;
	request->claimed[1] = other->dir_key;
	request->has_claim = true;
	LL_PREPEND2(server->claimants, request, next_claimant);
}

void fs_protect_end(struct fs_request *request)
{
	if (!request->has_claim)
		return;
	fs_guard(request->server);
	LL_DELETE2(request->server->claimants, request, next_claimant);
	request->has_claim = false;
	pthread_cond_broadcast(&request->server->claim_ended);
}

/* 0 if there is no such name. */
static mode_t type_at(int dir_fd, const char *name)
{
	struct statx stat = { .stx_mode = S_IFDIR }; /* the worst, if we cannot tell */

	return fs_stat(dir_fd, name, &stat) == -ENOENT ? 0 : stat.stx_mode & S_IFMT;
}

/* Whether a name is the one mark of a git repository that its folder lacks. */
static bool completes_repository(const struct fs_server *server, const struct subject *subject)
{
	const struct fs_rule *rule;
	const char *const *mark = policy_git_marks;

	while (*mark && strcasecmp(*mark, subject->name) != 0)
		mark++;
	LL_SEARCH_SCALAR(server->rules, rule, guards_git, true);
	if (!*mark || !rule || type_at(subject->dir_fd, subject->name))
		return false;
	for (const char *const *other = policy_git_marks; *other; other++)
		if (other != mark && !type_at(subject->dir_fd, *other))
			return false;
	return true;
}

static bool protects_sibling(struct fs_server *server, const struct subject *subject,
			     const char *name)
{
	int dir_length = (int)(strlen(subject->path) - strlen(subject->name));
	bh_auto(bh_freep) char *path = bh_format("%.*s%s", dir_length, subject->path, name);

	return judge(server, path) == FS_PROTECTED;
}

/* A repository may be made whole only where the guest has no say in what git would obey. */
static enum fs_verdict judge_subject(struct fs_server *server, const struct subject *subject)
{
	enum fs_verdict verdict = subject->path ? judge(server, subject->path) : FS_PROTECTED;

	if (verdict == FS_UNPROTECTED || verdict == FS_PROTECTED ||
	    !completes_repository(server, subject))
		return verdict;
	if (protects_sibling(server, subject, "config") &&
	    protects_sibling(server, subject, "hooks"))
		return verdict;
	return FS_PROTECTED;
}

static int refuse_subject(struct fs_request *request, const struct subject *subject)
{
	return refuse(request, subject->path ?: subject->name);
}

static bool may_name(struct fs_server *server, const struct subject *subject, mode_t type)
{
	bh_guard_shared(&server->rules_lock);

	return judge_subject(server, subject) < (S_ISDIR(type)	 ? FS_PROTECTED
						 : S_ISLNK(type) ? FS_POSSIBLE_ANCESTOR
								 : FS_ANCESTOR);
}

int fs_protect_check_name(struct fs_request *request, int dir_fd, const char *name, mode_t type)
{
	bh_auto(subject_free) struct subject subject = { 0 };

	if (!request->server->protecting)
		return 0;
	subject = locate_name(request->server, dir_fd, name);
	claim(request, &subject, &subject);
	return may_name(request->server, &subject, type) ? 0 : refuse_subject(request, &subject);
}

/* To, from or along a passage only plain files move, as git's lock files do. */
static bool may_move(struct fs_server *server, const struct subject *end, bool possible_ancestor)
{
	if (possible_ancestor)
		return S_ISREG(type_at(end->dir_fd, end->name) ?: S_IFREG);
	for (struct fs_rule *rule = server->rules; rule; rule = rule->next) {
		const char *inside = within(rule, end->path);

		if (inside && fs_rule_protects_beneath(rule, end->dir_fd, end->name, inside))
			return false;
	}
	return true;
}

/* The end at which a move is refused, or NULL. */
static const struct subject *find_refused_end(struct fs_server *server, const struct subject *from,
					      const struct subject *to)
{
	bh_guard_shared(&server->rules_lock);
	enum fs_verdict at_to = judge_subject(server, to), at_from = judge_subject(server, from);
	bool possible_ancestor = at_to == FS_POSSIBLE_ANCESTOR || at_from == FS_POSSIBLE_ANCESTOR;

	if (at_to > FS_POSSIBLE_ANCESTOR || !may_move(server, to, possible_ancestor))
		return to;
	return at_from > FS_POSSIBLE_ANCESTOR || !may_move(server, from, possible_ancestor) ? from
											    : NULL;
}

int fs_protect_check_move(struct fs_request *request, int from_fd, const char *from_name, int to_fd,
			  const char *to_name)
{
	bh_auto(subject_free) struct subject from = { 0 };
	bh_auto(subject_free) struct subject to = { 0 };
	const struct subject *refused;

	if (!request->server->protecting)
		return 0;
	from = locate_name(request->server, from_fd, from_name);
	to = locate_name(request->server, to_fd, to_name);
	claim(request, &from, &to);
	refused = find_refused_end(request->server, &from, &to);
	return refused ? refuse_subject(request, refused) : 0;
}

static bool may_change(struct fs_server *server, const char *path, const struct statx *stat)
{
	bh_guard_shared(&server->rules_lock);

	if (judge_content(server, path) >= (S_ISDIR(stat->stx_mode) ? FS_PROTECTED : FS_ANCESTOR))
		return false;
	for (struct fs_rule *rule = server->rules; rule; rule = rule->next) {
		if (fs_rule_protects_inode(rule, stat))
			return false;
	}
	return true;
}

int fs_protect_check_file(struct fs_request *request, int fd)
{
	struct fs_server *server = request->server;
	bh_auto(bh_freep) char *path = NULL;
	struct statx stat;
	int result;

	if (!server->protecting)
		return 0;
	result = fs_stat(fd, "", &stat);
	if (result < 0 || stat.stx_nlink == 0)
		return result;
	path = locate(server, fd, &stat);
	return path && may_change(server, path, &stat) ? 0 : refuse(request, path ?: "?");
}
