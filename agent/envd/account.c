/* The users of the container, from its /etc/passwd and /etc/group. */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "agent/container/program.h"
#include "agent/container/user.h"
#include "agent/envd/request.h"
#include "base/alloc.h"
#include "base/thread.h"

#define USUAL_USER "user" /* the one that E2B's templates have */

/* The C library's readers of the tables return static memory. */
static pthread_mutex_t tables_lock = PTHREAD_MUTEX_INITIALIZER;

static char *user_name(uid_t uid)
{
	FILE *table = fopen("/etc/passwd", "re");
	bh_guard(&tables_lock);
	char *name = NULL;

	for (const struct passwd *user; table && !name && (user = fgetpwent(table));)
		name = user->pw_uid == uid ? bh_strdup(user->pw_name) : NULL;
	if (table)
		fclose(table);
	return name ?: bh_format("%u", uid);
}

static char *group_name(gid_t gid)
{
	FILE *table = fopen("/etc/group", "re");
	bh_guard(&tables_lock);
	char *name = NULL;

	for (const struct group *group; table && !name && (group = fgetgrent(table));)
		name = group->gr_gid == gid ? bh_strdup(group->gr_name) : NULL;
	if (table)
		fclose(table);
	return name ?: bh_format("%u", gid);
}

void owners_look_up(struct owners *owners, uid_t uid, gid_t gid)
{
	if (owners->user && owners->uid == uid && owners->gid == gid)
		return;
	owners_free(owners);
	*owners = (struct owners){ uid, gid, user_name(uid), group_name(gid) };
}

void owners_free(struct owners *owners)
{
	free(bh_take(&owners->user));
	free(bh_take(&owners->group));
}

static int find_ids(const char *user, Oci__User *out, struct bh_err *err)
{
	bh_guard(&tables_lock);

	if (user_look_up("/etc", user ?: USUAL_USER, out, err) == 0 ||
	    (!user && user_look_up("/etc", "root", out, err) == 0))
		return 0;
	return bh_refuse(err, EKEYREJECTED, "invalid username: '%s': %s", user ?: "root",
			 err->text);
}

int account_find(const Envd__Request *asked, struct account *out, struct bh_err *err)
{
	const char *user = asked->user ?: asked->defaults ? asked->defaults->user : NULL;

	out->ids = bh_message_new(&oci__user__descriptor);
	if (find_ids(user, out->ids, err) < 0)
		return bh_err_result(err);
	out->name = user_name(out->ids->uid);
	out->home = program_home("/etc/passwd", out->ids->uid);
	return 0;
}

void account_free(struct account *account)
{
	bh_message_free(account->ids);
	free(account->name);
	free(account->home);
}

/* As Go's filepath.Clean does for E2B, this takes ".." by its spelling, whatever symlinks there
 * are. */
char *account_resolve(const struct account *account, const char *path)
{
	bool at_home = path[0] == '~' && (path[1] == '/' || path[1] == '\0');
	bh_auto(bh_freep) char *whole =
		bh_format("%s/%s", path[0] == '/' ? "" : account->home, path + at_home);
	char *clean = bh_alloc(strlen(whole) + 2, 1), *end = clean, *rest = whole;

	for (const char *name; (name = strsep(&rest, "/"));) {
		if (bh_streq(name, ".."))
			end = memrchr(clean, '/', end - clean) ?: clean;
		else if (*name && !bh_streq(name, "."))
			end = stpcpy(stpcpy(end, "/"), name);
	}
	if (end == clean)
		*end++ = '/';
	*end = '\0';
	return clean;
}
