#include "fs/protect/rule.h"

#include <dirent.h>
#include <fcntl.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "fs/core/fd.h"
#include "policy/pattern.h"
#include "protocol/held.h"

/* Each level of a walk holds a descriptor. What lies deeper counts as protected. */
#define DEPTH_MAX 128
#define HOPS_MAX 40
/* Aliases are capped, since symlinks that lead to one another's folders give endless names. */
#define ALIASES_MAX 4096

/*
 * An alias says that what lies at or beneath path is named by link too. With link NULL, it says
 * that path is an ancestor of such a target.
 */
struct alias {
	char *path;
	char *link;
};

struct inode_id {
	uint64_t ino;
	int64_t birth_s;
	uint32_t major, minor;
};

struct walk {
	struct fs_rule *rule;
	/* Is called for each entry, and ends the walk by returning false. */
	bool (*visit)(struct walk *walk, int dir_fd, const char *name, unsigned type);
	struct bh_buf path;
	struct bh_buf symlinks; /* holds paths */
	struct bh_buf links;	/* holds pairs of a struct inode_id and a path */
};

struct fs_rule *fs_rule_new(const char *top, const char *host_top, char *const *patterns,
			    size_t count)
{
	struct fs_rule *rule = bh_new(struct fs_rule);

	rule->top = bh_strdup(top);
	rule->host_top = bh_strdup(bh_streq(host_top, "/") ? "" : host_top);
	rule->patterns = bh_alloc(count + 1, sizeof(char *));
	for (size_t i = 0; i < count; i++)
		rule->patterns[i] = bh_strdup(patterns[i]);
	rule->guards_git = policy_git_is_guarded((const char *const *)patterns, count);
	pthread_mutex_init(&rule->lock, NULL);
	return rule;
}

static size_t list_aliases(const struct fs_rule *rule, struct alias **out)
{
	*out = (struct alias *)rule->aliases.data;
	return rule->aliases.size / sizeof(struct alias);
}

static void drop_aliases(struct fs_rule *rule)
{
	struct alias *aliases;

	for (size_t i = list_aliases(rule, &aliases); i-- > 0;) {
		free(aliases[i].path);
		free(aliases[i].link);
	}
	bh_buf_free(&rule->aliases);
}

void fs_rule_free(struct fs_rule *rule)
{
	for (char **pattern = rule->patterns; *pattern; pattern++)
		free(*pattern);
	drop_aliases(rule);
	bh_buf_free(&rule->linked);
	free(rule->patterns);
	free(rule->host_top);
	free(rule->top);
	free(rule);
}

static enum fs_verdict match_git(const char *path)
{
	enum policy_match found = *path ? policy_git_match(path) : POLICY_MATCH_NONE;

	if (found != POLICY_MATCH_NONE)
		return found == POLICY_MATCH_ANCESTOR ? FS_ANCESTOR : FS_PROTECTED;
	return strcasestr(path, "/.git/") ? FS_POSSIBLE_ANCESTOR : FS_UNPROTECTED;
}

static enum fs_verdict match(const struct fs_rule *rule, const char *path)
{
	enum fs_verdict verdict = rule->guards_git ? match_git(path) : FS_UNPROTECTED;
	unsigned depth = 0;

	for (const char *at = path; *at; at++)
		depth += *at == '/';
	if (depth > DEPTH_MAX)
		return FS_PROTECTED;
	if (rule->matcher.match)
		return rule->matcher.match(rule->matcher.context, path);
	for (char **pattern = rule->patterns; *pattern; pattern++) {
		enum policy_match found = policy_pattern_reach(*pattern, path);

		if (found == POLICY_MATCH_PROTECTED)
			return FS_PROTECTED;
		if (verdict == FS_UNPROTECTED && found == POLICY_MATCH_ANCESTOR)
			verdict = FS_POSSIBLE_ANCESTOR;
	}
	return verdict;
}

/*
 * Returns the strictest verdict on any of a path's names, and that name in *as unless as is NULL.
 */
static enum fs_verdict judge(const struct fs_rule *rule, const char *path, char **as)
{
	enum fs_verdict verdict = match(rule, path);
	bh_auto(bh_freep) char *strictest = NULL;
	struct alias *aliases;

	for (size_t i = list_aliases(rule, &aliases); i-- > 0;) {
		const char *rest = bh_skip_prefix(path, aliases[i].path);
		bh_auto(bh_freep) char *other = NULL;

		if (!aliases[i].link && !as && bh_streq(rest, ""))
			verdict = bh_max(verdict, FS_ANCESTOR);
		if (!aliases[i].link || !rest || (*rest && *rest != '/'))
			continue;
		other = bh_format("%s%s", aliases[i].link, rest);
		if (match(rule, other) > verdict) {
			verdict = match(rule, other);
			free(strictest);
			strictest = bh_take(&other);
		}
	}
	if (as)
		*as = bh_take(&strictest) ?: bh_strdup(path);
	return verdict;
}

static void cut_path(struct bh_buf *path, size_t size)
{
	path->size = size;
	path->data[size] = '\0';
}

static bool walk_dir(struct walk *walk, int parent_fd, const char *name, unsigned depth);

static bool walk_entry(struct walk *walk, int dir_fd, const struct dirent64 *entry, unsigned depth)
{
	size_t path_size = walk->path.size;
	unsigned type = entry->d_type;
	struct statx stat;
	bool go_on;

	if (bh_streq(entry->d_name, ".") || bh_streq(entry->d_name, ".."))
		return true;
	if (walk->rule->matcher.match && bh_streq(entry->d_name, HELD_STORE))
		return true; /* the host obeys nothing in there */
	if (type == DT_UNKNOWN && fs_stat(dir_fd, entry->d_name, &stat) == 0)
		type = IFTODT(stat.stx_mode);
	bh_buf_printf(&walk->path, "/%s", entry->d_name);
	go_on = walk->visit(walk, dir_fd, entry->d_name, type) &&
		(type != DT_DIR || depth == DEPTH_MAX ||
		 walk_dir(walk, dir_fd, entry->d_name, depth + 1));
	cut_path(&walk->path, path_size);
	return go_on;
}

/* Visits a tree. Returns false if it did not see everything that the guest could reach. */
static bool walk_dir(struct walk *walk, int parent_fd, const char *name, unsigned depth)
{
	bh_auto(bh_closep) int fd =
		openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	bh_auto(bh_freep) char *records = bh_realloc(NULL, 8, BH_KIB);
	ssize_t size;

	if (fd < 0)
		return errno == ENOENT || errno == ENOTDIR || errno == EACCES;
	while ((size = getdents64(fd, records, 8 * BH_KIB)) > 0) {
		for (const struct dirent64 *entry = (void *)records; (char *)entry < records + size;
		     entry = (void *)((char *)entry + entry->d_reclen)) {
			if (!walk_entry(walk, fd, entry, depth))
				return false;
		}
	}
	return size == 0 || errno == ENOENT;
}

static void walk_free(struct walk *walk)
{
	bh_buf_free(&walk->path);
	bh_buf_free(&walk->symlinks);
	bh_buf_free(&walk->links);
}

static struct inode_id id_of(const struct statx *stat)
{
	return (struct inode_id){
		stat->stx_ino,
		stat->stx_mask & STATX_BTIME ? stat->stx_btime.tv_sec : 0,
		stat->stx_dev_major,
		stat->stx_dev_minor,
	};
}

static bool note_other_names(struct walk *walk, int dir_fd, const char *name, unsigned type)
{
	const struct fs_matcher *matcher = &walk->rule->matcher;
	struct statx stat;

	if (matcher->note &&
	    !matcher->note(matcher->context, dir_fd, name, bh_buf_text(&walk->path)))
		return false;
	if (type == DT_LNK)
		bh_buf_append(&walk->symlinks, walk->path.data, walk->path.size + 1);
	if (type == DT_REG && fs_stat(dir_fd, name, &stat) == 0 && stat.stx_nlink > 1) {
		struct inode_id id = id_of(&stat);

		bh_buf_append(&walk->links, &id, sizeof(id));
		bh_buf_append(&walk->links, walk->path.data, walk->path.size + 1);
	}
	return true;
}

static const char *in_tree(const struct fs_rule *rule, const char *host_path)
{
	return bh_path_within(host_path, rule->host_top) ? host_path + strlen(rule->host_top)
							 : NULL;
}

static bool is_full(const struct fs_rule *rule)
{
	return rule->aliases.size == ALIASES_MAX * sizeof(struct alias);
}

/* Adds an alias. Returns false if it lies outside the tree, is known already, or does not fit. */
static bool add_alias(struct fs_rule *rule, const char *path, const char *link)
{
	struct alias *aliases;

	if (!path || (!*path && !link) || is_full(rule))
		return false;
	for (size_t i = list_aliases(rule, &aliases); i-- > 0;) {
		if (bh_streq(aliases[i].path, path) && bh_streq(aliases[i].link, link))
			return false;
	}
	bh_buf_append(&rule->aliases, &(struct alias){ bh_strdup(path), bh_strdup(link) },
		      sizeof(struct alias));
	return true;
}

/* Reads a symlink's target. Returns its size, or 0 for another file or one outside the tree. */
static size_t read_target(const struct fs_rule *rule, int root_fd, const char *path,
			  char out[static PATH_MAX])
{
	bh_auto(bh_freep) char *share_path = path ? bh_format(".%s%s", rule->top, path) : NULL;
	ssize_t size = path ? readlinkat(root_fd, share_path, out, PATH_MAX) : 0;

	return size < 0 ? 0 : (size_t)size;
}

/*
 * Follows a symlink as the host would, and records each component as an ancestor. Returns true if
 * the target got a new name.
 */
static bool trace(struct fs_rule *rule, int root_fd, const char *path, const char *as)
{
	bh_auto(bh_freep) char *todo = bh_format("%s%s", rule->host_top, path);
	bh_auto(bh_buf_free) struct bh_buf at = { 0 };
	char target[PATH_MAX], *rest = todo;

	for (int hops = 0; rest && hops < HOPS_MAX;) {
		const char *part = strsep(&rest, "/");
		size_t dir_size = at.size, size;

		if (bh_streq(part, "..") && at.size > 0)
			cut_path(&at, (size_t)(strrchr(bh_buf_text(&at), '/') - bh_buf_text(&at)));
		if (!*part || bh_streq(part, ".") || bh_streq(part, ".."))
			continue;
		bh_buf_printf(&at, "/%s", part);
		add_alias(rule, in_tree(rule, bh_buf_text(&at)), NULL);
		size = read_target(rule, root_fd, in_tree(rule, bh_buf_text(&at)), target);
		if (size == 0)
			continue;
		cut_path(&at, target[0] == '/' ? 0 : dir_size);
		rest = bh_format("%.*s/%s", (int)size, target, rest ?: "");
		free(todo);
		todo = rest;
		hops++;
	}
	return !rest && add_alias(rule, in_tree(rule, bh_buf_text(&at)), as);
}

static bool trace_all(struct fs_rule *rule, int root_fd, const struct bh_buf *symlinks)
{
	struct bh_reader paths = { symlinks->data, symlinks->size };
	bool more = false;

	for (const char *path; (path = bh_read_string(&paths));) {
		bh_auto(bh_freep) char *as = NULL;

		if (judge(rule, path, &as) != FS_UNPROTECTED)
			more |= trace(rule, root_fd, path, as);
	}
	return more;
}

static void keep_protected_links(struct fs_rule *rule, const struct bh_buf *links)
{
	struct bh_reader reader = { links->data, links->size };

	while (reader.left > 0) {
		const void *id = bh_read_view(&reader, sizeof(struct inode_id));

		if (judge(rule, bh_read_string(&reader), NULL) >= FS_ANCESTOR)
			bh_buf_append(&rule->linked, id, sizeof(struct inode_id));
	}
}

/* Tells whether a rule's tree is mounted. A rule comes before the mount, and outlasts it. */
static bool is_mounted(const struct fs_rule *rule, int root_fd)
{
	struct statx stat;

	return fs_stat(root_fd, rule->top + 1, &stat) == 0 && fs_is_mount_root(&stat);
}

void fs_rule_scan(struct fs_rule *rule, int root_fd)
{
	bh_auto(walk_free) struct walk walk = { rule, note_other_names };
	bh_guard(&rule->lock);

	if (rule->scanned || is_full(rule) || !is_mounted(rule, root_fd) ||
	    !walk_dir(&walk, root_fd, rule->top + 1, 0))
		return;
	while (trace_all(rule, root_fd, &walk.symlinks))
		continue;
	keep_protected_links(rule, &walk.links);
	rule->scanned = !is_full(rule);
	if (!rule->scanned)
		bh_warn("%s has too many symlinks to protected files: nothing can be changed",
			rule->host_top);
}

enum fs_verdict fs_rule_judge(const struct fs_rule *rule, const char *path)
{
	return rule->scanned ? judge(rule, path, NULL) : FS_PROTECTED;
}

bool fs_rule_protects_inode(const struct fs_rule *rule, const struct statx *stat)
{
	struct inode_id id = id_of(stat);

	for (size_t at = 0; rule->scanned && at < rule->linked.size; at += sizeof(id)) {
		if (memcmp(rule->linked.data + at, &id, sizeof(id)) == 0)
			return true;
	}
	return false;
}

static bool is_free(struct walk *walk, int dir_fd, const char *name, unsigned type)
{
	enum fs_verdict verdict = judge(walk->rule, bh_buf_text(&walk->path), NULL);

	return verdict < (type == DT_DIR ? FS_PROTECTED : FS_ANCESTOR);
}

bool fs_rule_protects_beneath(struct fs_rule *rule, int dir_fd, const char *name, const char *path)
{
	bh_auto(walk_free) struct walk walk = { rule, is_free };

	bh_buf_printf(&walk.path, "%s", path);
	return !walk_dir(&walk, dir_fd, name, 0);
}
