#include "agent/container/program.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"

#define PASSWD_MAX_SIZE (16 * BH_MIB)

enum passwd_field {
	PASSWD_UID = 2,
	PASSWD_HOME = 5,
	PASSWD_FIELDS = 7,
};

static int check_executable(const char *path, struct bh_err *err)
{
	struct stat status;

	if (stat(path, &status) < 0)
		bh_err_set(err, errno, true, "\"%s\": stat %s", path, path);
	else if (S_ISDIR(status.st_mode) || faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) < 0)
		bh_err_set(err, EACCES, true, "\"%s\"", path);
	else
		return 0;
	return bh_classify(err, err->code == ENOENT ? BH_ERR_PROGRAM_NOT_FOUND
						    : BH_ERR_PROGRAM_NOT_EXECUTABLE);
}

int program_find(const char *name, const char *search_path, char **path, struct bh_err *err)
{
	bh_auto(bh_freep) char *dirs = bh_strdup(search_path && *search_path ? search_path : NULL);
	char *rest = dirs, *dir;

	if (strchr(name, '/')) {
		if (check_executable(name, err) < 0)
			return bh_err_result(err);
		*path = bh_strdup(name);
		return 0;
	}
	while ((dir = strsep(&rest, ":"))) {
		bh_auto(bh_freep) char *candidate = bh_format("%s/%s", *dir ? dir : ".", name);

		if (check_executable(candidate, err) == 0) {
			*path = bh_take(&candidate);
			return 0;
		}
	}
	return bh_refuse_as(err, BH_ERR_PROGRAM_NOT_FOUND, ENOENT,
			    "\"%s\": executable file not found in $PATH", name);
}

char **program_vector(char *const *strings, size_t count)
{
	char **vector = bh_alloc(count + 1, sizeof(char *));

	for (size_t i = 0; i < count; i++)
		vector[i] = strings[i];
	return vector;
}

/* Returns the home directory in a line of /etc/passwd, or NULL if that is another user's. */
static const char *home_in_line(char *line, uid_t uid)
{
	char *fields[PASSWD_FIELDS], *end;

	for (int i = 0; i < PASSWD_FIELDS; i++)
		fields[i] = strsep(&line, ":");
	if (!fields[PASSWD_HOME] || fields[0][0] == '#' || !*fields[PASSWD_UID])
		return NULL;
	return strtoul(fields[PASSWD_UID], &end, 10) == uid && !*end ? fields[PASSWD_HOME] : NULL;
}

char *program_home(const char *passwd_path, uid_t uid)
{
	bh_auto(bh_closep) int fd = open(passwd_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	bh_auto(bh_buf_free) struct bh_buf passwd = { 0 };
	const char *home = NULL;
	struct bh_err ignored;
	struct stat status;
	char *rest, *line;

	if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
		bh_read_fd(fd, PASSWD_MAX_SIZE, &passwd, &ignored);
	for (rest = (char *)passwd.data; !home && (line = strsep(&rest, "\n"));)
		home = home_in_line(line, uid);
	return bh_strdup(home ?: "/");
}

int program_set_environment(const Oci__Process *process, struct bh_err *err)
{
	bh_auto(bh_freep) char *home = NULL;

	clearenv();
	for (size_t i = 0; i < process->n_env; i++)
		if (putenv(process->env[i]) < 0)
			return bh_fail(err, errno, "set the environment");
	if (*(getenv("HOME") ?: ""))
		return 0;
	home = program_home("/etc/passwd", process->user->uid);
	return setenv("HOME", home, true) < 0 ? bh_fail(err, errno, "set HOME") : 0;
}

int program_check_cwd(struct bh_err *err)
{
	char path[PATH_MAX];

	if (!getcwd(path, sizeof(path)) && errno == ENOENT)
		return bh_refuse(err, EPERM,
				 "the working directory is outside the container's root");
	return 0;
}
