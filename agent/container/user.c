#include "agent/container/user.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"

static void close_file(FILE *file)
{
	if (file)
		fclose(file);
}
BH_DEFINE_AUTO(FILE *, close_file)

/* NULL unless it is a regular file. */
static FILE *open_table(const char *etc_path, const char *name)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", etc_path, name);
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return NULL;
	return fdopen(bh_take_fd(&fd), "r");
}

/* An image with no tables still has root. */
static bool parse_id(const char *text, uint32_t *out)
{
	unsigned long long value = strtoull(text, NULL, 10);

	*out = (uint32_t)value;
	return bh_streq(text, "root") || (!text[strspn(text, "0123456789")] && value < UINT32_MAX);
}

/* *name is NULL for a number that has no entry. */
static int find_user(const char *etc_path, const char *text, Oci__User *out, char **name,
		     struct bh_err *err)
{
	bh_auto(close_filep) FILE *table = open_table(etc_path, "passwd");
	bool is_id = parse_id(text, &out->uid);

	out->gid = 0;
	for (const struct passwd *user; table && (user = fgetpwent(table));) {
		if (is_id ? user->pw_uid != out->uid : !bh_streq(user->pw_name, text))
			continue;
		out->uid = user->pw_uid;
		out->gid = user->pw_gid;
		*name = bh_strdup(user->pw_name);
		return 0;
	}
	return is_id ? 0
		     : bh_refuse(err, EINVAL, "the sandbox's /etc/passwd has no user \"%s\"", text);
}

static int find_group(const char *etc_path, const char *text, uint32_t *gid, struct bh_err *err)
{
	bh_auto(close_filep) FILE *table = open_table(etc_path, "group");

	if (parse_id(text, gid))
		return 0;
	for (const struct group *group; table && (group = fgetgrent(table));) {
		*gid = group->gr_gid;
		if (bh_streq(group->gr_name, text))
			return 0;
	}
	return bh_refuse(err, EINVAL, "the sandbox's /etc/group has no group \"%s\"", text);
}

static void add_group(Oci__User *user, uint32_t gid)
{
	if (user->n_additional_gids == NGROUPS_MAX)
		return;
	user->additional_gids =
		bh_realloc(user->additional_gids, user->n_additional_gids + 1, sizeof(uint32_t));
	user->additional_gids[user->n_additional_gids++] = gid;
}

static void add_memberships(const char *etc_path, const char *name, Oci__User *user)
{
	bh_auto(close_filep) FILE *table = open_table(etc_path, "group");

	for (const struct group *group; table && (group = fgetgrent(table));)
		for (char **member = group->gr_mem; *member; member++)
			if (bh_streq(*member, name) && group->gr_gid != user->gid)
				add_group(user, group->gr_gid);
}

int user_look_up(const char *etc_path, const char *text, Oci__User *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *user = bh_strdup(text);
	bh_auto(bh_freep) char *name = NULL;
	char *group = user;

	strsep(&group, ":");
	if (find_user(etc_path, user, out, &name, err) < 0 ||
	    (group && *group && find_group(etc_path, group, &out->gid, err) < 0))
		return bh_err_result(err);
	/* As at a login, or a set-group-id program could shed a group that a file shuts out. */
	add_group(out, out->gid);
	if (name && !(group && *group))
		add_memberships(etc_path, name, out);
	return 0;
}
