#include "fs/protect/protect.h"

#include <sys/sysmacros.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "fs/core/path.h"
#include "policy/pattern.h"

void fs_protection_init(struct fs_protection *protection, struct fs_core *core)
{
	protection->core = core;
	pthread_rwlock_init(&protection->rules_lock, NULL);
	pthread_cond_init(&protection->claim_ended, NULL);
}

void fs_protection_destroy(struct fs_protection *protection)
{
	struct fs_rule *rule, *next;

	LL_FOREACH_SAFE(protection->rules, rule, next)
		fs_rule_free(rule);
	fs_fd_put(protection->refusals);
}

void fs_protect_add(struct fs_protection *protection, const Policy__Tree *tree)
{
	struct fs_rule *rule =
		fs_rule_new(tree->top, tree->host_top, tree->refused, tree->n_refused);
	fs_guard(protection->core);

	rule->next = protection->rules;
	protection->rules = rule;
	protection->active = true;
	protection->beside_stores = protection->beside_stores || tree->held;
}

/* This must not wait for a request. If one is using the rules, a later call frees them. */
void fs_protect_remove(struct fs_protection *protection, const char *folder)
{
	bool unused = pthread_rwlock_trywrlock(&protection->rules_lock) == 0;
	struct fs_rule *rule, *next, *kept = NULL;
	fs_guard(protection->core);

	LL_FOREACH(protection->rules, rule)
		rule->removed |= bh_path_within(rule->top, folder);
	if (!unused)
		return;
	LL_FOREACH_SAFE(protection->rules, rule, next) {
		if (rule->removed)
			fs_rule_free(rule);
		else
			LL_PREPEND(kept, rule);
	}
	protection->rules = kept;
	pthread_rwlock_unlock(&protection->rules_lock);
}

void fs_protect_report_to(struct fs_protection *protection, int socket_fd)
{
	struct fs_fd *old;

	fs_lock(protection->core);
	old = protection->refusals;
	protection->refusals = fs_fd_new(socket_fd);
	fs_unlock(protection->core);
	fs_fd_put(old);
}

static int refuse(struct fs_protection *protection, struct fs_request *request, const char *path)
{
	bh_auto(fs_fd_putp) struct fs_fd *socket = NULL;

	fs_protect_end(protection, request); /* the write may block */
	fs_lock(protection->core);
	socket = protection->refusals ? fs_fd_get(protection->refusals) : NULL;
	fs_unlock(protection->core);
	if (socket)
		bh_write_all(socket->fd, path, strlen(path)); /* one packet; SIGPIPE is blocked */
	return -EPERM;
}

/* Returns a descriptor's path as the guest sees it, or NULL if none can be trusted. */
static char *locate(struct fs_protection *protection, int fd, const struct statx *stat)
{
	char *path = fs_path_locate(protection->core, fd, stat);

	if (path && protection->beside_stores)
		fs_path_unstore(path);
	return path;
}

/* Returns the part of a path that lies within a rule's tree, or NULL. */
static const char *within(const struct fs_rule *rule, const char *path)
{
	return bh_path_within(path, rule->top) ? path + strlen(rule->top) : NULL;
}

/* Returns the strictest verdict of any rule on the file at a path. */
static enum fs_verdict judge_content(struct fs_protection *protection, const char *path)
{
	enum fs_verdict verdict = FS_UNPROTECTED;

	for (struct fs_rule *rule = protection->rules; rule; rule = rule->next) {
		enum fs_verdict own;

		/* Every rule is scanned, since a change elsewhere may be to a hard link. */
		fs_rule_scan(rule, protection->core->root_fd->fd);
		own = within(rule, path) ? fs_rule_judge(rule, within(rule, path)) : FS_UNPROTECTED;
		verdict = bh_max(verdict, own);
	}
	return verdict;
}

/* Does the same for the name itself. A tree must stay where its rule looks for it. */
static enum fs_verdict judge(struct fs_protection *protection, const char *path)
{
	enum fs_verdict verdict = judge_content(protection, path);

	for (struct fs_rule *rule = protection->rules; rule; rule = rule->next) {
		if (bh_path_within(rule->top, path))
			verdict = bh_max(verdict, FS_ANCESTOR);
	}
	return verdict;
}

/* A name in a folder, as the rules see it. */
struct subject {
	int dir_fd;
	const char *name;
	uint64_t dir_key; /* a collision only makes two folders wait for each other */
	char *path;	  /* is NULL if no path can be trusted */
};

static struct subject locate_name(struct fs_protection *protection, int dir_fd, const char *name)
{
	struct statx stat = { 0 };
	bh_auto(bh_freep) char *dir =
		fs_stat(dir_fd, "", &stat) == 0 ? locate(protection, dir_fd, &stat) : NULL;
	uint64_t device = makedev(stat.stx_dev_major, stat.stx_dev_minor);

	return (struct subject){ dir_fd, name, stat.stx_ino ^ device << 32,
				 dir ? bh_format("%s/%s", dir, name) : NULL };
}

static void subject_free(struct subject *subject)
{
	free(subject->path);
}

/* Locked. */
static bool is_claimed(const struct fs_protection *protection, uint64_t dir_key)
{
	const struct fs_request *other = protection->claimants;

	while (other && other->claimed[0] != dir_key && other->claimed[1] != dir_key)
		other = other->next_claimant;
	return other;
}

/*
 * Keeps other requests from changing names in two folders. Some verdicts depend on what a folder
 * holds, which must not change between the check and the system call. An honest kernel locks the
 * folders itself, and so hardly ever waits here.
 */
static void claim(struct fs_protection *protection, struct fs_request *request,
		  const struct subject *one, const struct subject *other)
{
	fs_guard(protection->core);

	while (is_claimed(protection, one->dir_key) || is_claimed(protection, other->dir_key))
		pthread_cond_wait(&protection->claim_ended, &protection->core->lock);
	request->claimed[0] = one->dir_key;
	request->claimed[1] = other->dir_key;
	request->has_claim = true;
	LL_PREPEND2(protection->claimants, request, next_claimant);
}

void fs_protect_end(struct fs_protection *protection, struct fs_request *request)
{
	if (!request->has_claim)
		return;
	fs_guard(protection->core);
	LL_DELETE2(protection->claimants, request, next_claimant);
	request->has_claim = false;
	pthread_cond_broadcast(&protection->claim_ended);
}

/* Returns the type of the file under a name, or 0 if there is no such name. */
static mode_t type_at(int dir_fd, const char *name)
{
	struct statx stat = { .stx_mode = S_IFDIR }; /* the strictest case, if statx fails */

	return fs_stat(dir_fd, name, &stat) == -ENOENT ? 0 : stat.stx_mode & S_IFMT;
}

/* Tells whether a name is the one mark of a git repository that its folder lacks. */
static bool completes_repository(const struct fs_protection *protection,
				 const struct subject *subject)
{
	const struct fs_rule *rule;
	const char *const *mark = policy_git_marks;

	while (*mark && strcasecmp(*mark, subject->name) != 0)
		mark++;
	LL_SEARCH_SCALAR(protection->rules, rule, guards_git, true);
	if (!*mark || !rule || type_at(subject->dir_fd, subject->name))
		return false;
	for (const char *const *other = policy_git_marks; *other; other++)
		if (other != mark && !type_at(subject->dir_fd, *other))
			return false;
	return true;
}

static bool protects_sibling(struct fs_protection *protection, const struct subject *subject,
			     const char *name)
{
	int dir_length = (int)(strlen(subject->path) - strlen(subject->name));
	bh_auto(bh_freep) char *path = bh_format("%.*s%s", dir_length, subject->path, name);

	return judge(protection, path) == FS_PROTECTED;
}

/* Judges a name. It may complete a git repository only where config and hooks are protected. */
static enum fs_verdict judge_subject(struct fs_protection *protection,
				     const struct subject *subject)
{
	enum fs_verdict verdict = subject->path ? judge(protection, subject->path) : FS_PROTECTED;

	if (verdict == FS_UNPROTECTED || verdict == FS_PROTECTED ||
	    !completes_repository(protection, subject))
		return verdict;
	if (protects_sibling(protection, subject, "config") &&
	    protects_sibling(protection, subject, "hooks"))
		return verdict;
	return FS_PROTECTED;
}

static int refuse_subject(struct fs_protection *protection, struct fs_request *request,
			  const struct subject *subject)
{
	return refuse(protection, request, subject->path ?: subject->name);
}

static bool may_name(struct fs_protection *protection, const struct subject *subject, mode_t type)
{
	bh_guard_shared(&protection->rules_lock);

	return !fs_verdict_covers(judge_subject(protection, subject), type);
}

int fs_protect_check_name(struct fs_protection *protection, struct fs_request *request, int dir_fd,
			  const char *name, mode_t type)
{
	bh_auto(subject_free) struct subject subject = { 0 };

	if (!protection->active)
		return 0;
	subject = locate_name(protection, dir_fd, name);
	claim(protection, request, &subject, &subject);
	return may_name(protection, &subject, type) ? 0
						    : refuse_subject(protection, request, &subject);
}

/*
 * Checks one end of a move. At a possible ancestor only plain files move, as git's lock files do.
 */
static bool may_move(struct fs_protection *protection, const struct subject *end,
		     bool possible_ancestor)
{
	if (possible_ancestor)
		return S_ISREG(type_at(end->dir_fd, end->name) ?: S_IFREG);
	for (struct fs_rule *rule = protection->rules; rule; rule = rule->next) {
		const char *inside = within(rule, end->path);

		if (inside && fs_rule_protects_beneath(rule, end->dir_fd, end->name, inside))
			return false;
	}
	return true;
}

/* Returns the end at which a move is refused, or NULL. */
static const struct subject *find_refused_end(struct fs_protection *protection,
					      const struct subject *from, const struct subject *to)
{
	bh_guard_shared(&protection->rules_lock);
	enum fs_verdict at_to = judge_subject(protection, to),
			at_from = judge_subject(protection, from);
	bool possible_ancestor = at_to == FS_POSSIBLE_ANCESTOR || at_from == FS_POSSIBLE_ANCESTOR;

	if (at_to > FS_POSSIBLE_ANCESTOR || !may_move(protection, to, possible_ancestor))
		return to;
	return at_from > FS_POSSIBLE_ANCESTOR || !may_move(protection, from, possible_ancestor)
		       ? from
		       : NULL;
}

int fs_protect_check_move(struct fs_protection *protection, struct fs_request *request, int from_fd,
			  const char *from_name, int to_fd, const char *to_name)
{
	bh_auto(subject_free) struct subject from = { 0 };
	bh_auto(subject_free) struct subject to = { 0 };
	const struct subject *refused;

	if (!protection->active)
		return 0;
	from = locate_name(protection, from_fd, from_name);
	to = locate_name(protection, to_fd, to_name);
	claim(protection, request, &from, &to);
	refused = find_refused_end(protection, &from, &to);
	return refused ? refuse_subject(protection, request, refused) : 0;
}

static bool may_change(struct fs_protection *protection, const char *path, const struct statx *stat)
{
	bh_guard_shared(&protection->rules_lock);

	if (judge_content(protection, path) >=
	    (S_ISDIR(stat->stx_mode) ? FS_PROTECTED : FS_ANCESTOR))
		return false;
	for (struct fs_rule *rule = protection->rules; rule; rule = rule->next) {
		if (fs_rule_protects_inode(rule, stat))
			return false;
	}
	return true;
}

int fs_protect_check_file(struct fs_protection *protection, struct fs_request *request, int fd)
{
	bh_auto(bh_freep) char *path = NULL;
	struct statx stat;
	int result;

	if (!protection->active)
		return 0;
	result = fs_stat(fd, "", &stat);
	if (result < 0 || stat.stx_nlink == 0)
		return result;
	path = locate(protection, fd, &stat);
	return path && may_change(protection, path, &stat)
		       ? 0
		       : refuse(protection, request, path ?: "?");
}
