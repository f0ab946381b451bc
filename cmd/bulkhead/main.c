/* bulkhead: runc's command line, for containers in virtual machines. */
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "commands.h"
#include "commit.h"
#include "oci/spec.h"

#define UNKNOWN_COMMAND_STATUS 3 /* runc's */

#define COMMAND_ADDRESS(name) &cmd_##name,
const struct cli_command *const commands[] = { COMMANDS(COMMAND_ADDRESS) NULL };

const struct cli_option global_options[] = {
	CLI_STRING("config", 0, struct globals, config, "FILE",
		   "the settings (default: /etc/bulkhead/config.json)"),
	CLI_FLAG("debug", 0, struct globals, debug, "log each step, and how long it took"),
	CLI_STRING("engine", 0, struct globals, engine, "NAME", "auto, kvm, qemu-kvm or qemu-tcg"),
	CLI_STRING("log", 0, struct globals, log, "FILE",
		   "append the log here instead of to stderr"),
	CLI_STRING("log-format", 0, struct globals, log_format, "FORMAT",
		   "text (the default) or json"),
	CLI_STRING("policy", 0, struct globals, policy, "NAME",
		   "put new sandboxes under this installed policy"),
	CLI_STRING("root", 0, struct globals, root, "DIR",
		   "where containers' state is kept (default: /run/bulkhead)"),
	CLI_STRING("rootless", 0, struct globals, rootless, "WHEN",
		   "true, false or auto: keep state in XDG_RUNTIME_DIR"),
	CLI_FLAG("systemd-cgroup", 0, struct globals, systemd_cgroup,
		 "have systemd make the cgroup; cgroupsPath is slice:prefix:name"),
	CLI_FLAG("version", 'v', struct globals, version, "print the version"),
	/* As in runc, it has no effect. */
	CLI_STRING("criu", 0, struct globals, criu, "PATH", NULL),
	CLI_END,
};

static int print_help(void)
{
	puts("Usage: bulkhead [GLOBAL OPTION...] COMMAND [OPTION...] [OPERAND...]\n\n"
	     "run OCI containers, each in a virtual machine of its own");
	cli_print_commands(stdout, commands);
	puts("\nGlobal options:");
	cli_print_options(stdout, global_options);
	puts("\nFor a command's options: bulkhead COMMAND --help");
	return 0;
}

/* Docker takes any line with the word "version" for ours. */
static int print_version(void)
{
	const struct scmp_version *seccomp = seccomp_version();

	printf("bulkhead version %s\ncommit: %s\nspec: %s\nlibseccomp: %u.%u.%u\n",
	       BULKHEAD_VERSION, BULKHEAD_COMMIT, OCI_VERSION, seccomp->major, seccomp->minor,
	       seccomp->micro);
	return 0;
}

static int open_log(const struct globals *globals, struct bh_err *err)
{
	const char *format = globals->log_format ?: "text";

	if (!bh_streq(format, "text") && !bh_streq(format, "json"))
		return bh_refuse(err, EINVAL, "invalid log-format: %s", format);
	bh_log_config.json = bh_streq(format, "json");
	if (globals->log && *globals->log && !bh_streq(globals->log, "/dev/stderr")) {
		int fd = open(globals->log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);

		if (fd < 0)
			return bh_fail(err, errno, "open %s", globals->log);
		bh_log_config.fd = fd;
		/* On stderr, this much would pass for the container's output. */
		bh_log_config.level = BH_LOG_INFO;
	}
	if (globals->debug)
		bh_log_config.level = BH_LOG_DEBUG;
	return 0;
}

/* For a user with no XDG_RUNTIME_DIR. Anyone could have made it first. */
static int temporary_root(char **out, struct bh_err *err)
{
	struct stat found;

	*out = bh_format("/tmp/bulkhead-%u", geteuid());
	if ((mkdir(*out, 0700) < 0 && errno != EEXIST) || lstat(*out, &found) < 0)
		return bh_fail(err, errno, "mkdir %s", *out);
	if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid() || (found.st_mode & 077))
		return bh_refuse(err, EPERM, "%s is not ours alone: set XDG_RUNTIME_DIR or --root",
				 *out);
	return 0;
}

static int choose_root(const struct globals *globals, char **out, struct bh_err *err)
{
	const char *runtime_dir = getenv("XDG_RUNTIME_DIR"), *when = globals->rootless ?: "auto";
	bool rootless = strcasecmp(when, "true") == 0;

	if (strcasecmp(when, "auto") == 0)
		rootless = geteuid() != 0 || (runtime_dir && bh_in_user_namespace());
	else if (!rootless && strcasecmp(when, "false") != 0)
		return bh_refuse(err, EINVAL, "invalid value \"%s\" for flag -rootless", when);
	if (globals->root)
		*out = bh_absolute_path(globals->root);
	else if (rootless && runtime_dir && runtime_dir[0] == '/')
		*out = bh_format("%s/bulkhead", runtime_dir);
	else if (rootless && geteuid() != 0)
		return temporary_root(out, err);
	else
		*out = bh_strdup("/run/bulkhead");
	return *out ? 0 : bh_fail(err, errno, "find the working directory");
}

static int report(const struct bh_err *err, int status)
{
	/* On a plain stderr the message stands bare, so that a kernel's log in it can be read. */
	if (bh_log_config.fd != STDERR_FILENO || bh_log_config.json)
		bh_error("%s", err->text);
	if (bh_log_config.fd != STDERR_FILENO)
		fprintf(stderr, "%s\n", err->text);
	else if (!bh_log_config.json)
		fprintf(stderr, "bulkhead: %s\n", err->text);
	return status ?: 1;
}

static int report_failure(const struct cli_command *command, struct bh_err *err)
{
	if (!command->own_wording)
		runc_word_error(err, command->operation);
	if (command->operation == RUNC_CREATE || command->operation == RUNC_EXEC)
		bh_err_prepend(err, "%s failed", command->name);
	return report(err, command->failure_status);
}

static int check_operands(const struct cli_command *command, size_t count, struct bh_err *err)
{
	size_t least = command->min_operands, most = command->max_operands;

	if (count >= least && count <= most)
		return 0;
	return bh_refuse(err, EINVAL, "\"%s\" requires %s %zu argument(s)", command->name,
			 least == most	 ? "exactly"
			 : count < least ? "a minimum of"
					 : "a maximum of",
			 count < least ? least : most);
}

static int run_command(const struct cli_command *command, const struct globals *globals,
		       char **words)
{
	bh_auto(bh_freep) void *args = bh_alloc(1, command->args_size);
	struct cli_parse_result parsed;
	struct bh_err err;
	int status =
		cli_parse(command->options, command->options_first ? 1 : command->command_operand,
			  words, args, &parsed, &err);
	const struct cli_call call = { globals, args, parsed.operands.items, parsed.operands.count,
				       words };

	if (status == 0 && parsed.help)
		cli_print_command_help(stdout, command);
	else if (status < 0 || check_operands(command, call.operand_count, &err) < 0)
		status = report(&err, command->usage_status);
	else if ((status = command->run(&call, &err)) < 0)
		status = report_failure(command, &err);
	cli_free_args(command->options, args);
	free(parsed.operands.items);
	return status;
}

/* Runs the command that the first of the words names, among a group's or among all. */
static int run_from(const struct cli_command *group, const struct globals *globals, char **words,
		    bool help)
{
	const struct cli_command *command =
		cli_find_command(group ? group->subcommands : commands, words[0]);
	struct bh_err err;

	if (!command) {
		bh_err_set(&err, EINVAL, false, "no command \"%s\": see bulkhead %s%s--help",
			   words[0], group ? group->name : "", group ? " " : "");
		return report(&err, UNKNOWN_COMMAND_STATUS);
	}
	if (command->subcommands && words[1] && words[1][0] != '-')
		return run_from(command, globals, words + 1, help);
	return run_command(command, globals,
			   help || command->subcommands ? (char *[]){ "--help", NULL } : words + 1);
}

static int dispatch(struct globals *globals, const struct cli_parse_result *parsed)
{
	bool is_help = bh_streq(parsed->operands.items[0], "help");
	char **words = parsed->operands.items + is_help;
	bh_auto(bh_freep) char *root = NULL;
	struct bh_err err;

	if (globals->version)
		return print_version();
	if (!words[0])
		return print_help();
	if (open_log(globals, &err) < 0 || choose_root(globals, &root, &err) < 0)
		return report(&err, 1);
	globals->has_root = globals->root != NULL;
	globals->root = root;
	return run_from(NULL, globals, words, is_help || parsed->help);
}

/* A file that we open must never land on 0, 1 or 2, and become a container's stdio. */
static void fill_stdio(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			abort();
}

int main(int argc, char **argv)
{
	struct globals globals = { 0 };
	struct cli_parse_result parsed;
	struct bh_err err;
	int status;

	if (argc < 1)
		return 1;
	fill_stdio();
	signal(SIGCHLD, SIG_DFL); /* if it were ignored, we could learn no child's status */

	if (cli_parse(global_options, 1, argv + 1, &globals, &parsed, &err) < 0)
		status = report(&err, 1);
	else
		status = dispatch(&globals, &parsed);
	free(parsed.operands.items);
	if (fflush(stdout) != 0 && status == 0) {
		bh_err_set(&err, errno, true, "write to stdout");
		status = report(&err, 1);
	}
	return status;
}
