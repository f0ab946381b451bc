#include "enforce/refusals.h"

#include "base/alloc.h"
#include "policy/rule.h"

#define ADVICE ": add --allow "
#define NO_RULE ": no rule allows it" ADVICE

/* Strings in the order in which they first came. */
struct set {
	char **items;
	size_t count;
};

static bool set_add(struct set *set, const char *item)
{
	for (size_t i = 0; i < set->count; i++)
		if (bh_streq(set->items[i], item))
			return false;
	bh_strings_add(&set->items, &set->count, item);
	return true;
}

static void set_free(struct set *set)
{
	while (set->count > 0)
		free(set->items[--set->count]);
	free(set->items);
}

/*
 * Finds the rule that a line advises, after the given words. Only one for a single host counts, so
 * that nothing else can get into a line that the user may paste into a shell.
 */
static bool find_rule(const char *line, const char *words, char out[static POLICY_RULE_TEXT_SIZE])
{
	const char *advice = bh_skip_prefix(strstr(line, words) ?: "", words);
	bh_auto(bh_freep) char *text = NULL;
	struct policy_rule rule;
	struct bh_err err;

	if (!advice || !(bh_skip_prefix(line, "bulkhead: refused a connection to ") ||
			 bh_skip_prefix(line, "bulkhead: refused to look up ")))
		return false;
	text = bh_format("%.*s", (int)strcspn(advice, " "), advice);
	if (policy_rule_parse(text, &rule, &err) < 0 ||
	    !(rule.kind == POLICY_RULE_NAME ||
	      (rule.kind == POLICY_RULE_RANGE && rule.bits == 128)))
		return false;
	policy_rule_format(&rule, out);
	return true;
}

void refusals_sum_up(const char *notices, struct bh_buf *out)
{
	bh_auto(set_free) struct set lines = { 0 }, destinations = { 0 };
	bh_auto(bh_freep) char *copy = bh_strdup(notices);
	char rule[POLICY_RULE_TEXT_SIZE];

	for (char *rest = copy; rest;) {
		const char *line = strsep(&rest, "\n");

		if (find_rule(line, NO_RULE, rule))
			set_add(&destinations, rule);
		else if (line[0] && set_add(&lines, line))
			bh_buf_printf(out, "%s\n", line);
	}
	for (size_t i = 0; i < destinations.count; i++)
		bh_buf_printf(out, "%s%s%s", i == 0 ? "bulkhead: refused to reach " : "",
			      destinations.items[i], i + 1 < destinations.count ? ", " : "\n");
}

void refusals_advise(const char *notices, struct bh_buf *out)
{
	bh_auto(bh_freep) char *copy = bh_strdup(notices);
	bh_auto(set_free) struct set rules = { 0 };
	char rule[POLICY_RULE_TEXT_SIZE];

	for (char *rest = copy; rest;)
		if (find_rule(strsep(&rest, "\n"), ADVICE, rule))
			set_add(&rules, rule);
	if (rules.count == 0)
		return;
	bh_buf_printf(out, "bulkhead: to allow what was refused, add");
	for (size_t i = 0; i < rules.count; i++) {
		const char *quote = strchr(rules.items[i], '[') ? "'" : "";

		bh_buf_printf(out, " --allow %s%s%s", quote, rules.items[i], quote);
	}
	bh_buf_printf(out, "\n");
}
