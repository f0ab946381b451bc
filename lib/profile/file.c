#include "profile/file.h"

#include <pwd.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "json/json.h"
#include "policy/file.h"
#include "settings/programs.h"

#define NAME_SIZE_MAX 64
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

int profile_user_folder(char **out, struct bh_err *err)
{
	const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
	const struct passwd *user;

	if (config && config[0] == '/')
		*out = bh_format("%s/bulkhead/profiles", config);
	else if ((home && home[0] == '/') || ((user = getpwuid(getuid())) && (home = user->pw_dir)))
		*out = bh_format("%s/.config/bulkhead/profiles", home);
	else
		return bh_refuse(err, ENOENT, "there is no home folder for profiles: set HOME");
	return 0;
}

int profile_shipped_folder(char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *prefix = NULL;

	if (programs_find_prefix(&prefix, err) < 0)
		return bh_err_result(err);
	*out = bh_format("%s/share/bulkhead/profiles", prefix);
	return 0;
}

int profile_user_path(const char *name, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = NULL;

	if (!*name || name[strspn(name, NAME_CHARACTERS)] || strlen(name) > NAME_SIZE_MAX)
		return bh_refuse(
			err, EINVAL,
			"a profile's name has 1 to %d letters, digits, dashes and underscores",
			NAME_SIZE_MAX);
	if (profile_user_folder(&folder, err) < 0)
		return bh_err_result(err);
	*out = bh_format("%s/%s.json", folder, name);
	return 0;
}

int profile_find(const char *name, bool shipped_only, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *own = NULL;
	bh_auto(bh_freep) char *folder = NULL;
	bh_auto(bh_freep) char *shipped = NULL;
	struct stat found;

	if (profile_user_path(name, &own, err) < 0 || profile_shipped_folder(&folder, err) < 0)
		return bh_err_result(err);
	shipped = bh_format("%s/%s.json", folder, name);
	if (!shipped_only && lstat(own, &found) == 0)
		*out = bh_take(&own);
	else if (access(shipped, F_OK) == 0)
		*out = bh_take(&shipped);
	else
		return bh_refuse(err, ENOENT,
				 "there is no profile \"%s\": bulkhead profile list shows them",
				 name);
	return 0;
}

static int check_secrets(const Profile__File *file, struct bh_err *err)
{
	Policy__File policy = POLICY__FILE__INIT;

	policy.version = POLICY_VERSION;
	policy.secrets = file->secrets;
	policy.n_secrets = file->n_secrets;
	return policy_file_check(&policy, POLICY__ROLE__COMMAND_LINE, NULL, err);
}

int profile_load(const char *path, Profile__File **out, struct bh_err *err)
{
	static const char *const nullable[] = { "description", "command", NULL };
	bh_auto(bh_message_freep) Profile__File *file = NULL;
	bh_auto(bh_message_freep) Profile__File *strict = NULL;

	/* A later version may have keys that we lack, and its number says more than they would. */
	if (json_load(AT_FDCWD, path, &profile__file__descriptor, 0, &file, err) < 0)
		return bh_blame_caller(err);
	if (file->version != PROFILE_VERSION)
		return bh_refuse(err, EINVAL,
				 "%s has version %u, and this release reads version %d", path,
				 file->version, PROFILE_VERSION);
	if (json_load_config(path, &profile__file__descriptor, nullable, &strict, err) < 0)
		return bh_blame_caller(err);
	if (check_secrets(strict, err) < 0)
		return bh_wrap(err, "%s", path);
	*out = bh_take(&strict);
	return 0;
}
