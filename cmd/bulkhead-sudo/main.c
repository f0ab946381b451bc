/*
 * The sudo of a sandbox that `bulkhead do` starts. It asks for no password and has no rules, since
 * the virtual machine is the boundary. Only the guest agent makes it set-user-id, inside the guest.
 */
#include <err.h>
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define USAGE                                                                                 \
	"usage: sudo [-bEHinSs] [-D FOLDER] [-g GROUP] [-u USER] [--preserve-env=NAME,...]\n" \
	"            [NAME=VALUE...] [PROGRAM [ARGUMENT...]]\n"

struct request {
	const char *user, *group, *folder;
	bool login, shell, background, keep_all, set_home;
	bool checks_only;  /* it asks whether sudo may be used */
	const char **kept; /* patterns of names */
	size_t kept_count;
};

/* These describe the terminal, the language, and the roots that the gate needs a client to trust.
 */
static const char *const usually_kept[] = {
	"PATH",	       "TERM",	     "COLORTERM", "DISPLAY",	     "TZ",
	"LANG",	       "LANGUAGE",   "LC_*",	  "DEBIAN_FRONTEND", "SSL_CERT_*",
	"*_CA_BUNDLE", "*_CA_CERTS", "*_CAINFO",  "PIP_CERT",	     "JAVA_TOOL_OPTIONS",
};

static const struct option long_options[] = {
	{ "askpass", no_argument, NULL, 'A' },
	{ "background", no_argument, NULL, 'b' },
	{ "chdir", required_argument, NULL, 'D' },
	{ "group", required_argument, NULL, 'g' },
	{ "help", no_argument, NULL, 'h' },
	{ "list", no_argument, NULL, 'l' },
	{ "login", no_argument, NULL, 'i' },
	{ "non-interactive", no_argument, NULL, 'n' },
	{ "preserve-env", optional_argument, NULL, 'E' },
	{ "prompt", required_argument, NULL, 'p' },
	{ "remove-timestamp", no_argument, NULL, 'K' },
	{ "reset-timestamp", no_argument, NULL, 'k' },
	{ "set-home", no_argument, NULL, 'H' },
	{ "shell", no_argument, NULL, 's' },
	{ "stdin", no_argument, NULL, 'S' },
	{ "user", required_argument, NULL, 'u' },
	{ "validate", no_argument, NULL, 'v' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

static void *allocated(void *memory)
{
	if (!memory)
		err(EXIT_FAILURE, "allocate memory");
	return memory;
}

static _Noreturn void finish_with(const char *text, int status)
{
	fputs(text, status ? stderr : stdout);
	exit(status);
}

static void keep(struct request *request, const char *pattern)
{
	request->kept =
		allocated(reallocarray(request->kept, request->kept_count + 1, sizeof(char *)));
	request->kept[request->kept_count++] = pattern;
}

static void take_option(struct request *request, int letter)
{
	request->user = letter == 'u' ? optarg : request->user;
	request->group = letter == 'g' ? optarg : request->group;
	request->folder = letter == 'D' ? optarg : request->folder;
	request->background |= letter == 'b';
	request->set_home |= letter == 'H';
	request->login |= letter == 'i';
	request->shell |= letter == 's';
	request->checks_only |= strchr("kKv", letter) != NULL;
	request->keep_all |= letter == 'E' && !optarg;
	while (letter == 'E' && optarg)
		keep(request, strsep(&optarg, ","));
	if (letter == 'l')
		finish_with("(ALL : ALL) NOPASSWD: ALL\n", EXIT_SUCCESS);
	if (letter == 'V')
		finish_with("The sudo of a bulkhead sandbox\n", EXIT_SUCCESS);
	if (letter == 'h' || letter == '?')
		finish_with(USAGE, letter == '?');
}

/* Says whether text, a name or #NUMBER, means this account. */
static bool means(const char *text, const char *name, unsigned id)
{
	return text[0] == '#' ? strtoul(text + 1, NULL, 10) == id : strcmp(text, name) == 0;
}

/* The C library would load modules to look an account up, which a static program cannot do. */
static struct passwd find_user(const char *text)
{
	uid_t uid = text[0] == '#' ? (uid_t)strtoul(text + 1, NULL, 10) : 0;
	struct passwd found = {
		(char *)text, NULL, uid, uid, NULL, uid ? "/" : "/root", "/bin/sh"
	};
	bool known = text[0] == '#' || strcmp(text, "root") == 0;
	FILE *table = fopen("/etc/passwd", "re");

	for (const struct passwd *user; table && (user = fgetpwent(table));) {
		if (!means(text, user->pw_name, user->pw_uid))
			continue;
		found = *user;
		found.pw_name = allocated(strdup(user->pw_name));
		found.pw_dir = allocated(strdup(user->pw_dir));
		found.pw_shell = allocated(strdup(user->pw_shell));
		known = true;
		break;
	}
	if (table)
		fclose(table);
	if (!known || found.pw_uid == (uid_t)-1)
		errx(EXIT_FAILURE, "unknown user %s", text);
	return found;
}

static bool is_member(const struct group *group, const char *name)
{
	for (char **member = group->gr_mem; *member; member++)
		if (strcmp(*member, name) == 0)
			return true;
	return false;
}

static void become(const struct passwd *user, const char *asked)
{
	static gid_t groups[NGROUPS_MAX];
	gid_t gid = asked ? (gid_t)-1 : user->pw_gid;
	FILE *table = fopen("/etc/group", "re");
	size_t count = 0;

	if (asked && asked[0] == '#')
		gid = (gid_t)strtoul(asked + 1, NULL, 10);
	groups[count++] = user->pw_gid;
	for (const struct group *group; table && (group = fgetgrent(table));) {
		if (asked && means(asked, group->gr_name, group->gr_gid))
			gid = group->gr_gid;
		if (count < NGROUPS_MAX && is_member(group, user->pw_name))
			groups[count++] = group->gr_gid;
	}
	if (table)
		fclose(table);
	if (gid == (gid_t)-1)
		errx(EXIT_FAILURE, "unknown group %s", asked);
	if (setgroups(count, groups) < 0 || setgid(gid) < 0 || setuid(user->pw_uid) < 0)
		err(EXIT_FAILURE, "become %s", user->pw_name);
}

static bool is_kept(const struct request *request, const char *name)
{
	for (size_t i = 0; i < request->kept_count; i++)
		if (fnmatch(request->kept[i], name, 0) == 0)
			return true;
	return request->keep_all;
}

static void set_number(const char *name, unsigned value)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", value);
	setenv(name, text, true);
}

static void set_environment(const struct request *request, const struct passwd *user,
			    const struct passwd *caller)
{
	char **old = environ;

	environ = NULL;
	for (; *old; old++) {
		char *name = allocated(strndup(*old, strcspn(*old, "=")));

		if (is_kept(request, name))
			putenv(*old);
		free(name);
	}
	setenv("HOME", user->pw_dir, request->set_home || request->login);
	setenv("SHELL", user->pw_shell, request->login);
	setenv("USER", user->pw_name, true);
	setenv("LOGNAME", user->pw_name, true);
	setenv("SUDO_USER", caller->pw_name, true);
	set_number("SUDO_UID", getuid());
	set_number("SUDO_GID", getgid());
}

/* Quotes words for a shell. As under sudo itself, the shell still expands variables in them. */
static char *join_words(char **words)
{
	char *text = NULL;
	size_t size;
	FILE *out = allocated(open_memstream(&text, &size));

	for (; *words; words++) {
		fputc('"', out);
		for (const char *c = *words; *c; c++)
			fprintf(out, "%s%c", strchr("\"\\`", *c) ? "\\" : "", *c);
		fputs("\" ", out);
	}
	fclose(out);
	return allocated(text);
}

static _Noreturn void run(const struct request *request, char *shell, char **words)
{
	const char *program = shell ?: words[0];
	pid_t child = request->background ? fork() : 0;

	if (child < 0)
		err(EXIT_FAILURE, "fork");
	if (child > 0)
		exit(EXIT_SUCCESS);
	execvp(program, shell ? (char *[]){ request->login ? "-sh" : shell, *words ? "-c" : NULL,
					    join_words(words), NULL }
			      : words);
	if (errno == ENOENT)
		errx(EXIT_FAILURE, "%s: command not found", program);
	err(EXIT_FAILURE, "unable to execute %s", program);
}

int main(int argc, char **argv)
{
	struct request request = { 0 };
	struct passwd user, caller;
	char own_id[16], *shell = getenv("SHELL");
	mode_t mask = umask(0);
	int letter;

	while ((letter = getopt_long(argc, argv, "+AbD:Eg:HhiKklnp:Ssu:Vv", long_options, NULL)) >
	       0)
		take_option(&request, letter);
	for (size_t i = 0; i < sizeof(usually_kept) / sizeof(*usually_kept); i++)
		keep(&request, usually_kept[i]);
	snprintf(own_id, sizeof(own_id), "#%u", getuid());
	caller = find_user(own_id);
	user = find_user(request.user ?: (request.group ? own_id : "root"));
	set_environment(&request, &user, &caller);
	for (argv += optind; *argv && strchr(*argv, '=') && **argv != '/'; argv++)
		putenv(*argv);
	if (!*argv && !request.login && !request.shell)
		finish_with(request.checks_only ? "" : USAGE, !request.checks_only);
	become(&user, request.group);
	umask(mask | 022);
	if (request.folder ? chdir(request.folder) < 0 : request.login && chdir(user.pw_dir) < 0)
		err(EXIT_FAILURE, "change to %s", request.folder ?: user.pw_dir);
	run(&request,
	    request.login   ? user.pw_shell
	    : request.shell ? shell ?: user.pw_shell
			    : NULL,
	    argv);
}
