/* The manual page and shell completions, from the tables that the parser reads. */
#include "base/alloc.h"
#include "commands.h"

/* The next option that is not hidden, from this one on, or NULL. */
static const struct cli_option *shown(const struct cli_option *option)
{
	while (option && option->name && !option->help)
		option++;
	return option && option->name ? option : NULL;
}

static void put_escaped(const char *text, const char *special)
{
	for (; *text; text++) {
		if (strchr(special, *text))
			putchar('\\');
		putchar(*text);
	}
}

static void put_roff(const char *before, const char *text, const char *after)
{
	fputs(before, stdout);
	put_escaped(text, "-\\");
	fputs(after, stdout);
}

static void man_options(const struct cli_option *options)
{
	for (const struct cli_option *o = shown(options); o; o = shown(o + 1)) {
		puts(".TP");
		if (o->letter)
			printf("\\fB\\-%c\\fR, ", o->letter);
		put_roff("\\fB\\-\\-", o->name, "\\fR");
		if (o->value_name)
			put_roff(" \\fI", o->value_name, "\\fR");
		put_roff("\n\\&", o->help, "\n");
	}
}

static void man_commands(const struct cli_command *const *list)
{
	for (const struct cli_command *const *c = list; *c; c++) {
		put_roff(".SS ", (*c)->name, " ");
		put_roff("", (*c)->operands ?: "", "\n");
		put_roff("\\&", (*c)->summary, "\n");
		man_options((*c)->options);
		if ((*c)->subcommands)
			man_commands((*c)->subcommands);
	}
}

static void print_man(void)
{
	puts(".TH BULKHEAD 8 \"\" \"bulkhead " BULKHEAD_VERSION "\"\n.nh\n.ad l\n"
	     ".SH NAME\nbulkhead \\- run OCI containers, each in a virtual machine of its own\n"
	     ".SH SYNOPSIS\n.B bulkhead\n"
	     "[\\fIGLOBAL OPTION\\fR...] \\fICOMMAND\\fR [\\fIOPTION\\fR...] [\\fIOPERAND\\fR...]\n"
	     ".SH DESCRIPTION\n"
	     "bulkhead has the command line of\n.BR runc (8),\n"
	     "and takes its place under Docker, Podman and containerd.\n"
	     ".SH GLOBAL OPTIONS");
	man_options(global_options);
	puts(".SH COMMANDS");
	man_commands(commands);
	puts(".SH ENVIRONMENT\n"
	     ".TP\n.B BULKHEAD_CONFIG\nthe default for \\fB\\-\\-config\\fR\n"
	     ".TP\n.B BULKHEAD_ENGINE\nthe default for \\fB\\-\\-engine\\fR\n"
	     ".SH FILES\n"
	     ".TP\n.I /etc/bulkhead/config.json\nsettings\n"
	     ".TP\n.I /etc/bulkhead/policies/NAME.json\ninstalled policies\n"
	     ".TP\n.I /etc/bulkhead/denials.json\nwhat no sandbox may reach\n"
	     ".TP\n.I /run/bulkhead\nthe state of containers\n"
	     ".TP\n.I /var/lib/bulkhead\nimages and named sandboxes\n"
	     ".TP\n.I /var/cache/bulkhead\ntemplates and other caches, which are safe to delete");
}

static void bash_options(const struct cli_option *options)
{
	fputs("options='--help", stdout);
	for (const struct cli_option *o = shown(options); o; o = shown(o + 1))
		printf(" --%s", o->name);
	fputs("' valued=' ", stdout);
	for (const struct cli_option *o = shown(options); o; o = shown(o + 1))
		if (o->value_name)
			printf("--%s ", o->name);
	putchar('\'');
}

static bool takes_id(const struct cli_command *command)
{
	return command->operands && bh_skip_prefix(command->operands, "ID");
}

static void bash_words(const struct cli_command *const *list)
{
	fputs("operands='", stdout);
	for (; *list; list++)
		printf("%s ", cli_command_word(*list));
	fputs("' ", stdout);
}

static void bash_cases(const struct cli_command *const *list)
{
	for (const struct cli_command *const *c = list; *c; c++) {
		printf("\t\t'%s') ids=%s ", (*c)->name, takes_id(*c) ? "yes" : "''");
		bash_options((*c)->options);
		if (!(*c)->subcommands) {
			puts(" ;;");
			continue;
		}
		printf(" group='%s ' ", (*c)->name);
		bash_words((*c)->subcommands);
		puts("&& continue ;;");
		bash_cases((*c)->subcommands);
	}
}

static void print_bash(void)
{
	fputs("_bulkhead() {\n\tlocal i options valued ", stdout);
	bash_words(commands);
	fputs("group='' ids=''\n\t", stdout);
	bash_options(global_options);
	puts("\n\tfor ((i = 1; i < COMP_CWORD; i++)); do\n"
	     "\t\t[[ $valued == *\" ${COMP_WORDS[i - 1]} \"* ]] && continue\n"
	     "\t\tcase $group${COMP_WORDS[i]} in");
	bash_cases(commands);
	puts("\t\t*) continue ;;\n\t\tesac\n\t\toperands=''\n\t\tbreak\n\tdone\n"
	     "\t[[ $valued == *\" $3 \"* ]] && return\n"
	     "\t[[ -z $ids ]] || operands=$(\"${COMP_WORDS[@]:0:i}\" list --quiet 2>/dev/null)\n"
	     "\t[[ $2 != -* ]] || operands=$options\n"
	     "\tmapfile -t COMPREPLY < <(compgen -W \"$operands\" -- \"$2\")\n"
	     "}\ncomplete -o default -F _bulkhead bulkhead");
}

static void fish_options(const char *condition, const char *name, const struct cli_option *options)
{
	for (const struct cli_option *o = shown(options); o; o = shown(o + 1)) {
		printf("complete -c bulkhead -n '%s %s' -l %s", condition, name, o->name);
		if (o->letter)
			printf(" -s %c", o->letter);
		printf("%s -d '", o->value_name ? " -r" : "");
		put_escaped(o->help, "'\\");
		puts("'");
	}
}

static void fish_group(const struct cli_command *group)
{
	bh_auto(bh_freep) char *within = bh_format(
		"__fish_seen_subcommand_from %s; and __fish_seen_subcommand_from", group->name);

	for (const struct cli_command *const *c = group->subcommands; *c; c++) {
		printf("complete -c bulkhead -n 'test (commandline -opc)[-1] = %s' -f -a %s -d '",
		       group->name, cli_command_word(*c));
		put_escaped((*c)->summary, "'\\");
		puts("'");
		fish_options(within, cli_command_word(*c), (*c)->options);
	}
}

static void print_fish(void)
{
	fish_options("__fish_use_subcommand", "", global_options);
	for (const struct cli_command *const *c = commands; *c; c++) {
		printf("complete -c bulkhead -n __fish_use_subcommand -f -a %s -d '", (*c)->name);
		put_escaped((*c)->summary, "'\\");
		puts("'");
		fish_options("__fish_seen_subcommand_from", (*c)->name, (*c)->options);
		if ((*c)->subcommands)
			fish_group(*c);
		if (takes_id(*c))
			printf("complete -c bulkhead -n '__fish_seen_subcommand_from %s' -f "
			       "-a '(bulkhead list --quiet 2>/dev/null)'\n",
			       (*c)->name);
	}
}

static void zsh_options(const struct cli_option *options)
{
	for (const struct cli_option *o = shown(options); o; o = shown(o + 1)) {
		printf(" \\\n\t\"%s--%s[", o->kind == CLI_KIND_LIST ? "*" : "", o->name);
		put_escaped(o->help, "\"$`\\[]");
		printf("]%s\"", o->value_name ? ":value:_files" : "");
	}
}

static void zsh_commands(const struct cli_command *const *list, const struct cli_option *options)
{
	fputs("names=(\n", stdout);
	for (const struct cli_command *const *c = list; *c; c++) {
		printf("\t\"%s:", cli_command_word(*c));
		put_escaped((*c)->summary, "\"$`\\");
		puts("\"");
	}
	fputs(")\nstate=\n_arguments -C ':command:_describe command names' '*::word:->words'",
	      stdout);
	zsh_options(options);
	puts("\n[[ $state == words ]] || return\ncase $words[1] in");
	for (const struct cli_command *const *c = list; *c; c++) {
		printf("%s) ", cli_command_word(*c));
		if ((*c)->subcommands)
			zsh_commands((*c)->subcommands, NULL);
		else
			printf("_arguments '*:operand:%s'",
			       takes_id(*c) ? "{compadd -- $(bulkhead list --quiet 2>/dev/null)}"
					    : "_files");
		zsh_options((*c)->options);
		puts(" ;;");
	}
	puts("esac");
}

static void print_zsh(void)
{
	puts("#compdef bulkhead\nlocal state line curcontext=$curcontext\nlocal -a names");
	zsh_commands(commands, global_options);
}

static int manual_run(const struct cli_call *call, struct bh_err *err)
{
	static const struct {
		const char *name;
		void (*print)(void);
	} formats[] = {
		{ "bash", print_bash },
		{ "fish", print_fish },
		{ "man", print_man },
		{ "zsh", print_zsh },
	};

	for (size_t i = 0; i < bh_countof(formats); i++) {
		if (bh_streq(formats[i].name, call->operands[0])) {
			formats[i].print();
			return 0;
		}
	}
	return bh_refuse(err, EINVAL, "no format \"%s\": use man, bash, fish or zsh",
			 call->operands[0]);
}

const struct cli_command cmd_manual = {
	.name = "manual",
	.operands = "man|bash|fish|zsh",
	.summary = "print the manual page, or completions for a shell",
	.min_operands = 1,
	.max_operands = 1,
	.run = manual_run,
};
