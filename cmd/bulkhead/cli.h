/* Commands and their options, as tables that the parser and --help both read. */
#pragma once

#include <stdio.h>

#include "base/err.h"
#include "runc/wording.h"

enum cli_kind {
	CLI_KIND_FLAG,	  /* bool */
	CLI_KIND_SWITCH,  /* struct cli_switch */
	CLI_KIND_STRING,  /* const char *; the last one given counts */
	CLI_KIND_INTEGER, /* int64_t */
	CLI_KIND_LIST,	  /* struct cli_list */
};

/* A flag for which "=false" differs from leaving it out. */
struct cli_switch {
	bool given, on;
};

struct cli_list {
	char **items;
	size_t count;
};

struct cli_option {
	const char *name;
	char letter; /* or 0 */
	enum cli_kind kind;
	size_t offset;
	const char *value_name;
	const char *help; /* NULL hides the option */
};

/* clang-format off */
#define CLI_FLAG(name, letter, type, field, help) \
	{ name, letter, CLI_KIND_FLAG, offsetof(type, field), NULL, help }
#define CLI_SWITCH(name, letter, type, field, help) \
	{ name, letter, CLI_KIND_SWITCH, offsetof(type, field), NULL, help }
#define CLI_STRING(name, letter, type, field, value_name, help) \
	{ name, letter, CLI_KIND_STRING, offsetof(type, field), value_name, help }
#define CLI_INTEGER(name, letter, type, field, value_name, help) \
	{ name, letter, CLI_KIND_INTEGER, offsetof(type, field), value_name, help }
#define CLI_LIST(name, letter, type, field, value_name, help) \
	{ name, letter, CLI_KIND_LIST, offsetof(type, field), value_name, help }
#define CLI_END { NULL }
/* clang-format on */

struct globals {
	bool debug;
	const char *log;
	const char *log_format;
	const char *root; /* absolute, by the time that a command runs */
	bool has_root;	  /* it was given */
	const char *config;
	const char *engine;
	const char *policy;
	bool systemd_cgroup;
	const char *rootless;
	const char *criu;
	bool version;
};

struct cli_call {
	const struct globals *globals;
	void *args; /* the command's own structure, zeroed but for the options that were given */
	char **operands; /* ends with NULL */
	size_t operand_count;
	char **words; /* all that follows the command's name; ends with NULL */
};

#define CLI_ANY_NUMBER SIZE_MAX

struct cli_command {
	const char *name;
	const char *operands; /* as help shows them */
	const char *summary;
	size_t min_operands, max_operands;
	bool options_first;		  /* all that follows the first operand is an operand too */
	size_t command_operand;		  /* or the same from this one on, counted from 1 */
	const struct cli_option *options; /* may be NULL */
	size_t args_size;
	int usage_status;   /* 0 for 1 */
	int failure_status; /* 0 for 1 */
	bool own_wording;   /* not one of runc's commands, so its errors are reported as they are */
	enum runc_operation operation; /* which of runc's sentences its errors get */

	/* Returns the exit status, or -errno for main to report. */
	int (*run)(const struct cli_call *call, struct bh_err *err);

	/* In place of run, for a group such as "image". They have names such as "image pull". */
	const struct cli_command *const *subcommands; /* ends with NULL */
};

/* The last word of its name. */
const char *cli_command_word(const struct cli_command *command);

/* The command of a list that a word names, or NULL. */
const struct cli_command *cli_find_command(const struct cli_command *const *list, const char *word);

struct cli_parse_result {
	struct cli_list operands; /* for the caller to free; items ends with NULL */
	bool help;
};

/*
 * Reads options as Go does: with one dash or two, and a value after "=" or as the next word.
 * If last_operand is not 0, all that follows so many operands is an operand too.
 */
int cli_parse(const struct cli_option *options, size_t last_operand, char **words, void *args,
	      struct cli_parse_result *out, struct bh_err *err);

/* Frees what cli_parse put in args. */
void cli_free_args(const struct cli_option *options, void *args);

void cli_print_options(FILE *out, const struct cli_option *options);
void cli_print_commands(FILE *out, const struct cli_command *const *list);
void cli_print_command_help(FILE *out, const struct cli_command *command);

/* Returns 1 for a --format of "json", 0 for "table" or NULL. */
int cli_format_is_json(const char *format, struct bh_err *err);

/* Output in columns, spaced as runc's is. Starts as { 0 }. */
struct cli_table {
	struct cli_list rows;
};

/* Tabs separate the cells. */
void cli_table_row(struct cli_table *table, const char *format, ...) bh_printf(2);

/* Prints it and empties it. */
void cli_table_print(struct cli_table *table);
