#include "do/profile_flags.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"

static bool takes_path(const char *flag)
{
	return bh_streq(flag, "audit") || bh_streq(flag, "mount") || bh_streq(flag, "policy") ||
	       bh_streq(flag, "rootfs");
}

static void add_word(char ***words, size_t *count, const char *flag, const char *value)
{
	bh_auto(bh_freep) char *word = bh_format("--%s=%s", flag, value);

	bh_strings_add(words, count, word);
}

typedef int flag_visitor(void *context, const char *flag, const char *value, struct bh_err *err);

static int visit_option(const struct cli_option *option, const void *field, flag_visitor *visit,
			void *context, struct bh_err *err)
{
	const struct cli_switch *choice = field;
	const struct cli_list *list = field;
	bh_auto(bh_freep) char *number = NULL;
	const char *value = NULL;

	switch (option->kind) {
	case CLI_KIND_FLAG:
		value = *(const bool *)field ? "true" : NULL;
		break;
	case CLI_KIND_SWITCH:
		value = !choice->given ? NULL : choice->on ? "true" : "false";
		break;
	case CLI_KIND_STRING:
		value = *(const char *const *)field;
		break;
	case CLI_KIND_INTEGER:
		if (*(const int64_t *)field)
			value = number = bh_format("%" PRId64, *(const int64_t *)field);
		break;
	case CLI_KIND_LIST:
		for (size_t i = 0; i < list->count; i++)
			if (visit(context, option->name, list->items[i], err) < 0)
				return bh_err_result(err);
	}
	return value ? visit(context, option->name, value, err) : 0;
}

/* Calls visit with each value that args has been given. */
static int visit_flags(const struct cli_option *options, const void *args, flag_visitor *visit,
		       void *context, struct bh_err *err)
{
	for (; options->name; options++)
		if (visit_option(options, (const char *)args + options->offset, visit, context,
				 err) < 0)
			return bh_err_result(err);
	return 0;
}

/* Whether a profile is trusted depends on the workspace, so it has no say in that. */
static int check_flag(const char *flag, struct bh_err *err)
{
	if (bh_streq(flag, "workspace"))
		return bh_refuse(err, EINVAL, "a profile cannot have --workspace");
	return 0;
}

static int put_flag(void *context, const char *flag, const char *value, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = takes_path(flag) ? bh_absolute_path(value) : NULL;
	Profile__File *profile = context;

	if (check_flag(flag, err) < 0)
		return bh_err_result(err);
	if (takes_path(flag) && !path)
		return bh_fail(err, errno, "find the working directory");
	add_word(&profile->flags, &profile->n_flags, flag, path ?: value);
	return 0;
}

int profile_put_flags(Profile__File *profile, const struct cli_option *options, const void *args,
		      struct bh_err *err)
{
	return visit_flags(options, args, put_flag, profile, err);
}

/* Parses words, which need not end with NULL, and must all be flags. */
static int parse_flags(const struct cli_command *command, char *const *words, size_t count,
		       void *args, struct bh_err *err)
{
	bh_auto(bh_freep) char **list = bh_alloc(count + 1, sizeof(char *));
	struct cli_parse_result parsed;
	int result;

	for (size_t i = 0; i < count; i++)
		list[i] = words[i];
	result = cli_parse(command->options, 0, list, args, &parsed, err);
	if (result == 0 && parsed.operands.count > 0)
		result = bh_refuse(err, EINVAL, "\"%s\" is not a flag", parsed.operands.items[0]);
	free(parsed.operands.items);
	return result;
}

/* One profile, while it is being added to a set. */
struct loading {
	struct profile_set *set;
	const struct cli_command *command;
	const char *name;
	const struct loading *outer; /* the one that names it, or NULL */
};

static int add_profile(struct loading loading, bool shipped_only, struct bh_err *err);

/* A profile that names itself builds on the shipped one. */
static int add_nested(void *context, const char *flag, const char *value, struct bh_err *err)
{
	const struct loading *outer = context;

	if (!bh_streq(flag, "profile"))
		return 0;
	for (const struct loading *each = outer->outer; each; each = each->outer)
		if (bh_streq(each->name, value))
			return bh_refuse(err, EINVAL, "the profile \"%s\" leads back to itself",
					 value);
	return add_profile((struct loading){ outer->set, outer->command, value, outer },
			   bh_streq(value, outer->name), err);
}

static int add_flag(void *context, const char *flag, const char *value, struct bh_err *err)
{
	struct profile_set *set = context;
	bh_auto(bh_freep) char *in_home = NULL;

	if (check_flag(flag, err) < 0)
		return bh_err_result(err);
	if (takes_path(flag) && bh_skip_prefix(value, "~/") && getenv("HOME"))
		value = in_home = bh_format("%s%s", getenv("HOME"), value + 1);
	if (takes_path(flag) && value[0] != '/')
		return bh_refuse(err, EINVAL, "--%s %s: a profile's paths start with / or ~/", flag,
				 value);
	/* A profile passes a variable on only if it is set. */
	if (!bh_streq(flag, "env") || strchr(value, '=') || getenv(value))
		add_word(&set->words, &set->word_count, flag, value);
	return 0;
}

static int add_flags(struct loading *loading, const char *path, const Profile__File *file,
		     struct bh_err *err)
{
	const struct cli_command *command = loading->command;
	bh_auto(bh_freep) void *args = bh_alloc(1, command->args_size);
	int result = parse_flags(command, file->flags, file->n_flags, args, err);

	if (result == 0)
		result = visit_flags(command->options, args, add_nested, loading, err);
	if (result == 0)
		result = visit_flags(command->options, args, add_flag, loading->set, err);
	cli_free_args(command->options, args);
	return result < 0 ? bh_wrap(err, "%s", path) : 0;
}

static int add_profile(struct loading loading, bool shipped_only, struct bh_err *err)
{
	bh_auto(bh_message_freep) Profile__File *file = NULL;
	bh_auto(bh_freep) char *path = NULL;
	struct profile_set *set = loading.set;

	if (profile_find(loading.name, shipped_only, &path, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < set->count; i++)
		if (bh_streq(set->items[i].path, path))
			return 0;
	if (profile_load(path, &file, err) < 0 || add_flags(&loading, path, file, err) < 0)
		return bh_err_result(err);
	set->items = bh_realloc(set->items, set->count + 1, sizeof(*set->items));
	set->items[set->count++] = (struct loaded_profile){ bh_take(&path), bh_take(&file) };
	return 0;
}

int profile_set_add(struct profile_set *set, const char *name, const struct cli_command *command,
		    struct bh_err *err)
{
	return add_profile((struct loading){ set, command, name }, false, err);
}

/* If the last --policy simply won, the restrictions of the others would be dropped. */
static int check_policy(void *context, const char *flag, const char *value, struct bh_err *err)
{
	const struct profile_set *set = context;

	for (size_t i = 0; bh_streq(flag, "policy") && i < set->word_count; i++) {
		const char *other = bh_skip_prefix(set->words[i], "--policy=");

		if (other && !bh_streq(other, value))
			return bh_refuse(
				err, EINVAL,
				"--policy %s: a profile gives %s, and there can be only one", value,
				other);
	}
	return 0;
}

int profile_set_parse(const struct profile_set *set, const struct cli_command *command,
		      char **words, void *args, struct bh_err *err)
{
	struct cli_parse_result parsed;
	int result;

	if (parse_flags(command, set->words, set->word_count, args, err) < 0)
		return bh_err_result(err);
	result = cli_parse(command->options, 1, words, args, &parsed, err);
	free(parsed.operands.items);
	if (result < 0)
		return result;
	return visit_flags(command->options, args, check_policy, (void *)set, err);
}

void profile_set_free(struct profile_set *set)
{
	while (set->count > 0) {
		free(set->items[--set->count].path);
		bh_message_free(set->items[set->count].file);
	}
	free(bh_take(&set->items));
	while (set->word_count > 0)
		free(set->words[--set->word_count]);
	free(bh_take(&set->words));
}
