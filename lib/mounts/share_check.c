#include "mounts/share_check.h"

#include "base/alloc.h"
#include "base/mountinfo.h"
#include "base/path.h"
#include "mounts/overlay.h"
#include "policy/pattern.h"

static bool holds(const char *folder, const char *path)
{
	bh_auto(bh_freep) char *part = bh_path_beneath(path, folder);

	return part != NULL;
}

/* Returns the first layer of the policy that hides a path of the host from the guest, or NULL. */
static const Policy__Layer *hiding_layer(const struct policy *policy)
{
	const Policy__Packed *contents = policy_contents(policy);

	for (size_t i = 0; i < contents->n_layers; i++) {
		const Policy__File *file = contents->layers[i]->file;
		bool hides = file->n_deny_paths > 0;

		for (size_t k = 0; k < file->n_secrets; k++)
			hides |= file->secrets[k]->from_file != NULL;
		if (hides)
			return contents->layers[i];
	}
	return NULL;
}

static int check_readable(const struct policy *policy, const char *path, struct bh_err *err)
{
	const Policy__Packed *contents = policy_contents(policy);
	struct policy_reason why;

	if (!policy_may_share(policy, path, &why))
		return bh_refuse_as(err, BH_ERR_DENIED, EINVAL, "%s cannot be shared: %s", path,
				    why.text);
	for (size_t i = 0; i < contents->n_layers; i++) {
		const Policy__File *file = contents->layers[i]->file;

		for (size_t k = 0; k < file->n_secrets; k++)
			if (holds(path, file->secrets[k]->from_file))
				return bh_refuse_as(
					err, BH_ERR_DENIED, EINVAL,
					"%s cannot be shared: the guest could read the secret in %s; move the secret, or share less",
					path, file->secrets[k]->from_file);
	}
	return 0;
}

struct overlay_part {
	const struct policy *policy;
	const char *path; /* within the overlay */
};

static int check_layer(void *context, const char *layer, enum overlay_role role, struct bh_buf *out,
		       struct bh_err *err)
{
	const struct overlay_part *part = context;
	bh_auto(bh_freep) char *path = bh_path_relocate(part->path, "/", layer);
	bh_auto(bh_freep) char *real = NULL;

	/* Any other path had its meaning only to the process that mounted the overlay. */
	if (role != OVERLAY_WORK && layer[0] == '/' && !bh_path_within(layer, "/proc"))
		real = realpath(path, NULL);
	return real ? check_readable(part->policy, real, err) : 0;
}

/*
 * Whether bind may have been made from origin, which must show more of the file system or be older.
 */
static bool is_bind_of(const struct bh_mount *bind, const struct bh_mount *origin)
{
	return bh_streq(bind->device, origin->device) && bh_path_within(bind->root, origin->root) &&
	       (origin < bind || !bh_streq(bind->root, origin->root));
}

/*
 * Checks the other path at which a bind shows the same files, as when /home is a bind of
 * /data/home. A bind that merely lies in a denied folder does not count, because Docker and
 * containerd keep their mounts in such folders.
 */
static int check_bind(const struct policy *policy, const struct bh_mount *bind, const char *inside,
		      struct bh_err *err)
{
	bh_auto(bh_freep) char *sibling = bh_format("%s.sibling", bind->point);
	bh_auto(bh_freep) char *path = NULL;
	struct policy_reason why;

	if (bh_path_within(inside, bind->root))
		path = bh_path_relocate(inside, bind->root, bind->point);
	else if (bh_path_within(bind->root, inside))
		path = bh_strdup(bind->point);
	if (!path || !policy_may_share(policy, sibling, &why))
		return 0;
	return check_readable(policy, path, err);
}

/*
 * Checks every other path of the files at path: the mount's origin, its binds, and an overlay's
 * layers.
 */
static int check_origins(const struct policy *policy, const struct bh_mounts *mounts,
			 const struct bh_mount *mount, const char *path, bool with_layers,
			 struct bh_err *err)
{
	bh_auto(bh_freep) char *inside = bh_path_relocate(path, mount->point, mount->root);
	bh_auto(bh_buf_free) struct bh_buf unused = { 0 };

	for (const struct bh_mount *m = mounts->items; m < mounts->items + mounts->count; m++) {
		bh_auto(bh_freep) char *origin =
			is_bind_of(mount, m) ? bh_path_relocate(inside, m->root, m->point) : NULL;

		if (origin && check_readable(policy, origin, err) < 0)
			return bh_wrap(err, "%s is a bind", mount->point);
		if (is_bind_of(m, mount) && check_bind(policy, m, inside, err) < 0)
			return bh_wrap(err, "the host also shows files of %s at %s", path,
				       m->point);
	}
	if (with_layers && bh_streq(mount->type, "overlay") &&
	    overlay_rewrite(mount->fs_options, check_layer,
			    &(struct overlay_part){ policy, inside }, &unused, err) < 0)
		return bh_wrap(err, "%s is an overlay", mount->point);
	return 0;
}

static int check_host_mounts(const struct policy *policy, const char *path, unsigned flags,
			     struct bh_err *err)
{
	bh_auto(bh_closep) int proc_fd = open("/proc/thread-self", O_PATH | O_CLOEXEC);
	bh_auto(bh_mounts_free) struct bh_mounts mounts = { 0 };
	const struct bh_mount *top;

	if (bh_mounts_read(proc_fd, &mounts, err) < 0)
		return bh_err_result(err);
	top = bh_mounts_find(&mounts, path);
	/* A root's layers are skipped: they are its image, in a store that may well be denied. */
	if (top && check_origins(policy, &mounts, top, path, !(flags & SHARE_ROOT), err) < 0)
		return bh_err_result(err);
	for (const struct bh_mount *m = mounts.items; m < mounts.items + mounts.count; m++)
		if ((flags & SHARE_RECURSIVE) && bh_path_within(m->point, path) &&
		    !bh_streq(m->point, path) &&
		    check_origins(policy, &mounts, m, m->point, true, err) < 0)
			return bh_err_result(err);
	return 0;
}

/*
 * Refuses a writable path that is an audit log, or a root that holds one. Protection works by
 * patterns, which apply only beneath a bind.
 */
static int check_logs(const struct policy *policy, const char *path, bool is_root,
		      struct bh_err *err)
{
	const Policy__Packed *contents = policy_contents(policy);

	for (size_t i = 0; i < contents->n_layers; i++) {
		const char *log = contents->layers[i]->file->audit;
		bh_auto(bh_freep) char *part = bh_path_beneath(log, path);

		if (part && (is_root || !*part))
			return bh_refuse_as(
				err, BH_ERR_DENIED, EINVAL,
				"%s cannot be shared: the guest could write the audit log %s; move the log, or share it read-only",
				path, log);
	}
	return 0;
}

static int refuse_protected(const char *path, const char *pattern, struct bh_err *err)
{
	return bh_refuse_as(
		err, BH_ERR_DENIED, EINVAL,
		"%s cannot be shared for writing: the policy protects \"%s\"; share it read-only, or drop that pattern (a default by \"unprotect\")",
		path, pattern);
}

/*
 * Refuses a writable path that is itself protected. Only where changes are held can a match start
 * above a bind's top.
 */
static int check_unprotected(const struct policy *policy, const char *path, struct bh_err *err)
{
	bh_auto(bh_freep) const char **refused = NULL;
	bh_auto(bh_freep) const char **held = NULL;
	/* Claude Code keeps whole checkouts there. */
	const char *checkouts = strstr(path, "/.claude/worktrees/");
	const char *own = checkouts ? checkouts + strlen("/.claude") : path;

	for (size_t i = 0, count = policy_protected(policy, &refused); i < count; i++)
		if (policy_pattern_match(refused[i], path) != POLICY_MATCH_NONE ||
		    policy_pattern_spans(refused[i], path))
			return refuse_protected(path, refused[i], err);
	for (size_t i = 0, count = policy_held(policy, &held); i < count; i++)
		if (policy_pattern_match(held[i], own) == POLICY_MATCH_PROTECTED)
			return refuse_protected(path, held[i], err);
	return 0;
}

/* No guest sees the private folder, whatever is shared. */
static bool is_private(const struct policy *policy, const char *path)
{
	const char *folder = policy_private_folder(policy);
	bh_auto(bh_freep) char *real = folder ? realpath(folder, NULL) : NULL;

	return real && bh_path_within(path, real);
}

static int check_writable(const struct share_rules *rules, const char *path, bool is_root,
			  struct bh_err *err)
{
	if (check_logs(rules->policy, path, is_root, err) < 0)
		return bh_err_result(err);
	/* The host runs the hooks that a container's record names. */
	if (holds(path, rules->state_path) && !is_private(rules->policy, rules->state_path))
		return bh_refuse_as(
			err, BH_ERR_DENIED, EINVAL,
			"%s cannot be shared for writing: it holds the sandbox's own state, in %s; share it read-only, or choose another --root",
			path, rules->state_path);
	return is_root ? 0 : check_unprotected(rules->policy, path, err);
}

/* A bind that holds the folder gets an empty one mounted over it. An overlay would see past that.
 */
static int check_private(const struct policy *policy, const char *path, unsigned flags,
			 struct bh_err *err)
{
	const char *folder = policy_private_folder(policy);
	bh_auto(bh_freep) char *real = folder ? realpath(folder, NULL) : NULL;

	if (real &&
	    (bh_path_within(path, real) || (!(flags & SHARE_BIND) && bh_path_within(real, path))))
		return bh_refuse(
			err, EINVAL,
			"%s cannot be shared: %s has the files of every image and named sandbox",
			path, real);
	return 0;
}

int share_check_path(const struct share_rules *rules, const char *path, unsigned flags,
		     struct bh_err *err)
{
	if (!rules->policy)
		return 0;
	if (check_private(rules->policy, path, flags, err) < 0)
		return bh_err_result(err);
	if (hiding_layer(rules->policy) && (check_readable(rules->policy, path, err) < 0 ||
					    check_host_mounts(rules->policy, path, flags, err) < 0))
		return bh_err_result(err);
	return flags & SHARE_WRITABLE ? check_writable(rules, path, flags & SHARE_ROOT, err) : 0;
}

int share_check_file_system(const struct share_rules *rules, const char *type, struct bh_err *err)
{
	const Policy__Layer *layer = rules->policy ? hiding_layer(rules->policy) : NULL;

	if (!layer)
		return 0;
	return bh_refuse_as(
		err, BH_ERR_DENIED, EINVAL,
		"a file system of type \"%s\" could show a path that %s hides: mount it on the host, and bind that",
		type, layer->origin);
}
