#include "cli.h"

#include "base/alloc.h"
#include "diff/diff.h"

#define HELP_COLUMN 30
#define TABLE_COLUMN_MIN 12
#define TABLE_COLUMNS_MAX 16
#define TABLE_GAP 3

static void append(struct cli_list *list, char *item)
{
	list->items = bh_realloc(list->items, list->count + 2, sizeof(char *));
	list->items[list->count++] = item;
	list->items[list->count] = NULL;
}

static bool is_named(const struct cli_option *option, const char *name, size_t length)
{
	if (length == 1 && name[0] == option->letter)
		return true;
	return strlen(option->name) == length && strncmp(option->name, name, length) == 0;
}

static const struct cli_option *find(const struct cli_option *options, const char *name,
				     size_t length)
{
	for (; options && options->name; options++)
		if (is_named(options, name, length))
			return options;
	return NULL;
}

static bool parse_flag(const char *value, bool *out)
{
	*out = !value || bh_streq(value, "1") || !strcasecmp(value, "t") ||
	       !strcasecmp(value, "true");
	return *out || bh_streq(value, "0") || !strcasecmp(value, "f") ||
	       !strcasecmp(value, "false");
}

static bool parse_integer(const char *value, int64_t *out)
{
	char *end;

	errno = 0;
	*out = strtoll(value, &end, 0);
	return errno == 0 && end != value && *end == '\0';
}

static bool store(const struct cli_option *option, char *value, void *args)
{
	void *field = (char *)args + option->offset;

	if (option->kind == CLI_KIND_FLAG)
		return parse_flag(value, field);
	if (option->kind == CLI_KIND_SWITCH) {
		struct cli_switch *choice = field;

		choice->given = true;
		return parse_flag(value, &choice->on);
	}
	if (option->kind == CLI_KIND_INTEGER)
		return parse_integer(value, field);
	if (option->kind == CLI_KIND_LIST)
		append(field, value);
	else
		*(const char **)field = value;
	return true;
}

/* Returns how many words it took. */
static int parse_option(const struct cli_option *options, char **words, void *args, bool *help,
			struct bh_err *err)
{
	static const struct cli_option help_option = { "help", 'h' };
	char *name = words[0] + (words[0][1] == '-' ? 2 : 1), *equals = strchr(name, '=');
	size_t length = equals ? (size_t)(equals - name) : strlen(name);
	const struct cli_option *option = find(options, name, length);
	char *value = equals ? equals + 1 : NULL;
	int taken = 1;

	if (!option && is_named(&help_option, name, length)) {
		*help = true;
		return taken;
	}
	if (!option)
		return bh_refuse(err, EINVAL, "flag provided but not defined: -%.*s", (int)length,
				 name);
	if (!value && option->kind != CLI_KIND_FLAG && option->kind != CLI_KIND_SWITCH) {
		value = words[taken++];
		if (!value)
			return bh_refuse(err, EINVAL, "flag needs an argument: -%s", name);
	}
	if (!store(option, value, args))
		return bh_refuse(err, EINVAL, "invalid value \"%s\" for flag -%.*s", value,
				 (int)length, name);
	return taken;
}

int cli_parse(const struct cli_option *options, size_t last_operand, char **words, void *args,
	      struct cli_parse_result *out, struct bh_err *err)
{
	bool only_operands = false;

	*out = (struct cli_parse_result){ .operands.items = bh_new(char *) };
	while (*words) {
		int taken = 1;

		if (only_operands || words[0][0] != '-' || words[0][1] == '\0') {
			append(&out->operands, *words);
			only_operands |= out->operands.count == last_operand;
		} else if (bh_streq(*words, "--")) {
			only_operands = true;
		} else {
			taken = parse_option(options, words, args, &out->help, err);
		}
		if (taken < 0)
			return taken;
		words += taken;
	}
	return 0;
}

void cli_free_args(const struct cli_option *options, void *args)
{
	for (; options && options->name; options++)
		if (options->kind == CLI_KIND_LIST)
			free(((struct cli_list *)((char *)args + options->offset))->items);
}

void cli_print_options(FILE *out, const struct cli_option *options)
{
	for (; options->name; options++) {
		int width;

		if (!options->help)
			continue;
		width = options->letter ? fprintf(out, "  -%c, ", options->letter)
					: fprintf(out, "%6s", "");
		width += fprintf(out, "--%s", options->name);
		if (options->value_name)
			width += fprintf(out, " %s", options->value_name);
		fprintf(out, "%*s%s\n", bh_max(HELP_COLUMN - width, 2), "", options->help);
	}
}

const char *cli_command_word(const struct cli_command *command)
{
	const char *space = strrchr(command->name, ' ');

	return space ? space + 1 : command->name;
}

const struct cli_command *cli_find_command(const struct cli_command *const *list, const char *word)
{
	while (*list && !bh_streq(cli_command_word(*list), word))
		list++;
	return *list;
}

void cli_print_commands(FILE *out, const struct cli_command *const *list)
{
	fputs("\nCommands:\n", out);
	for (; *list; list++)
		fprintf(out, "  %-12s%s\n", cli_command_word(*list), (*list)->summary);
}

void cli_print_command_help(FILE *out, const struct cli_command *command)
{
	const char *operands = command->subcommands ? "COMMAND" : command->operands;

	fprintf(out, "Usage: bulkhead %s%s%s%s\n\n%s\n", command->name,
		command->options ? " [OPTION...]" : "", operands ? " " : "", operands ?: "",
		command->summary);
	if (command->subcommands)
		cli_print_commands(out, command->subcommands);
	if (command->options) {
		fputs("\nOptions:\n", out);
		cli_print_options(out, command->options);
	}
}

int cli_format_is_json(const char *format, struct bh_err *err)
{
	if (format && !bh_streq(format, "table") && !bh_streq(format, "json"))
		return bh_refuse(err, EINVAL, "invalid format option");
	return bh_streq(format, "json");
}

void cli_table_row(struct cli_table *table, const char *format, ...)
{
	bh_auto(bh_buf_free) struct bh_buf shown = { 0 };
	bh_auto(bh_freep) char *row = NULL;
	va_list args;

	va_start(args, format);
	row = bh_vformat(format, args);
	va_end(args);
	diff_escape(row, strlen(row), &shown);
	append(&table->rows, bh_strdup(bh_buf_text(&shown)));
}

static void widen(int widths[static TABLE_COLUMNS_MAX], const char *row)
{
	const char *tab;

	for (int i = 0; i < TABLE_COLUMNS_MAX && (tab = strchr(row, '\t')); i++, row = tab + 1)
		widths[i] =
			bh_max(widths[i], bh_max((int)(tab - row) + TABLE_GAP, TABLE_COLUMN_MIN));
}

void cli_table_print(struct cli_table *table)
{
	int widths[TABLE_COLUMNS_MAX] = { 0 };

	for (size_t i = 0; i < table->rows.count; i++)
		widen(widths, table->rows.items[i]);
	for (size_t i = 0; i < table->rows.count; i++) {
		char *rest = table->rows.items[i];

		for (int column = 0; column < TABLE_COLUMNS_MAX && strchr(rest, '\t'); column++)
			printf("%-*s", widths[column], strsep(&rest, "\t"));
		puts(rest);
		free(table->rows.items[i]);
	}
	free(table->rows.items);
	*table = (struct cli_table){ 0 };
}
