#include "policy/file.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "json/json.h"
#include "policy/headers.h"
#include "policy/pattern.h"

#define FILE_SIZE_MAX BH_MIB
#define NAME_MAX_SIZE 64
#define TIMEOUT_MAX_S (366 * 86400)
#define CPU_MILLIS_MIN 10 /* the kernel's least quota, at the usual period */

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool made_of(const char *text, const char *characters)
{
	return *text && !text[strspn(text, characters)];
}

static const char *find_quoted(const char *text, const char *word)
{
	bh_auto(bh_freep) char *quoted = bh_format("\"%s\"", word);

	return strcasestr(text, quoted);
}

/* Prepends the key, and the line of its value; or of the key, if the value has escapes. */
static int wrap_with_location(const char *text, const char *key, const char *value,
			      struct bh_err *err)
{
	const char *leaf = strrchr(key, '.'), *place;
	unsigned line = 1;

	bh_err_prepend(err, "%s", key);
	if (!text)
		return bh_err_result(err);
	place = find_quoted(text, leaf ? leaf + 1 : key) ?: text;
	if (value)
		place = find_quoted(place, value) ?: place;
	for (; text < place; text++)
		line += *text == '\n';
	return bh_wrap(err, "line %u", line);
}

static int check_rule(const char *text, struct bh_err *err)
{
	struct policy_rule rule;

	return policy_rule_parse(text, &rule, err);
}

static int check_absolute(const char *path, struct bh_err *err)
{
	return path[0] == '/' ? 0 : bh_refuse(err, EINVAL, "\"%s\" is not an absolute path", path);
}

static int check_denied_path(const char *path, struct bh_err *err)
{
	if (strpbrk(path, "*?"))
		return bh_refuse(err, EINVAL, "\"%s\" is a pattern: name each path", path);
	if (*path && isspace((unsigned char)path[strlen(path) - 1]))
		return bh_refuse(err, EINVAL, "\"%s\" ends with a space or a line break", path);
	return check_absolute(path, err);
}

static const char *first_hold(const Policy__File *file)
{
	if (file->hold || file->hold_outside)
		return file->hold ? "hold" : "hold_outside";
	if (file->n_hold_exceptions > 0)
		return "hold_exceptions";
	return file->n_hold_paths > 0 ? "hold_paths" : NULL;
}

static int check_pattern_or_path(const char *text, struct bh_err *err)
{
	return text[0] == '/' ? 0 : policy_pattern_check(text, err);
}

static int check_default_pattern(const char *pattern, struct bh_err *err)
{
	if (policy_lifts_defaults(pattern))
		return 0;
	return bh_refuse(err, EINVAL,
			 "\"%s\" is not protected by default: bulkhead policy check lists what is",
			 pattern);
}

static int check_secret_host(const char *text, struct bh_err *err)
{
	struct policy_rule rule;

	if (policy_rule_parse(text, &rule, err) < 0)
		return bh_err_result(err);
	if (rule.kind != POLICY_RULE_NAME)
		return bh_refuse(err, EINVAL, "\"%s\": a secret is for one host, by name", text);
	return 0;
}

static int check_variable(const char *name, struct bh_err *err)
{
	if (!made_of(name, LETTERS_AND_DIGITS "_"))
		return bh_refuse(err, EINVAL, "\"%s\" is not the name of a variable", name);
	return 0;
}

struct strings {
	const char *key;
	char *const *values; /* an entry may be NULL */
	size_t count;
	int (*check)(const char *value, struct bh_err *err);
};

static int check_strings(const struct strings *lists, size_t count, const char *text,
			 struct bh_err *err)
{
	for (const struct strings *list = lists; list < lists + count; list++)
		for (size_t i = 0; i < list->count; i++)
			if (list->values[i] && list->check(list->values[i], err) < 0)
				return wrap_with_location(text, list->key, list->values[i], err);
	return 0;
}

static int check_secret(const Policy__Secret *secret, const char *text, struct bh_err *err)
{
	const struct strings fields[] = {
		{ "secrets.host", &secret->host, 1, check_secret_host },
		{ "secrets.header", &secret->header, 1, policy_header_check_name },
		{ "secrets.from_file", &secret->from_file, 1, check_absolute },
		{ "secrets.from_env", &secret->from_env, 1, check_variable },
		{ "secrets.placeholder_env", &secret->placeholder_env, 1, check_variable },
	};

	if (!secret->from_file == !secret->from_env) {
		bh_err_set(err, EINVAL, false, "give either from_file or from_env");
		return wrap_with_location(text, "secrets", secret->host, err);
	}
	return check_strings(fields, bh_countof(fields), text, err);
}

static int check_limits(const Policy__Limits *limits, const char *text, struct bh_err *err)
{
	const struct {
		const char *key;
		bool given;
		uint32_t value, least, most;
	} ranges[] = {
		{ "limits.memory_mib", limits->has_memory_mib, limits->memory_mib, 4, UINT32_MAX },
		{ "limits.cpu_millis", limits->has_cpu_millis, limits->cpu_millis, CPU_MILLIS_MIN,
		  UINT32_MAX },
		{ "limits.pids", limits->has_pids, limits->pids, 1, 4 * BH_MIB },
		{ "limits.timeout_s", limits->has_timeout_s, limits->timeout_s, 1, TIMEOUT_MAX_S },
	};

	for (size_t i = 0; i < bh_countof(ranges); i++) {
		if (!ranges[i].given ||
		    (ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
			continue;
		bh_err_set(err, EINVAL, false, "%u is not from %u to %u", ranges[i].value,
			   ranges[i].least, ranges[i].most);
		return wrap_with_location(text, ranges[i].key, NULL, err);
	}
	return 0;
}

static const char *first_grant(const Policy__File *file)
{
	if (file->n_allow > 0)
		return "allow";
	if (file->allow_private)
		return "allow_private";
	if (file->n_secrets > 0)
		return "secrets";
	if (file->allow_annotation)
		return "allow_annotation";
	return file->n_unprotect > 0 ? "unprotect" : NULL;
}

int policy_file_check(const Policy__File *file, Policy__Role role, const char *text,
		      struct bh_err *err)
{
	const struct strings lists[] = {
		{ "allow", file->allow, file->n_allow, check_rule },
		{ "deny", file->deny, file->n_deny, check_rule },
		{ "protect", file->protect, file->n_protect, policy_pattern_check },
		{ "unprotect", file->unprotect, file->n_unprotect, check_default_pattern },
		{ "hide", file->hide, file->n_hide, policy_pattern_check },
		{ "unhide", file->unhide, file->n_unhide, check_pattern_or_path },
		{ "hide_paths", file->hide_paths, file->n_hide_paths, check_absolute },
		{ "hold_paths", file->hold_paths, file->n_hold_paths, check_pattern_or_path },
		{ "hold_exceptions", file->hold_exceptions, file->n_hold_exceptions,
		  policy_pattern_check },
		{ "hold_outside", &file->hold_outside, 1, check_absolute },
		{ "deny_paths", file->deny_paths, file->n_deny_paths, check_denied_path },
		{ "audit", &file->audit, 1, check_absolute },
	};

	if (file->version != POLICY_VERSION) {
		bh_err_set(err, EINVAL, false, "this release reads \"version\": %d",
			   POLICY_VERSION);
		return wrap_with_location(text, "version", NULL, err);
	}
	if (role == POLICY__ROLE__ADMINISTRATOR && first_grant(file)) {
		bh_err_set(err, EINVAL, false,
			   "the administrator's denials grant nothing: put it in a policy");
		return wrap_with_location(text, first_grant(file), NULL, err);
	}
	if (role != POLICY__ROLE__COMMAND_LINE && first_hold(file)) {
		bh_err_set(err, EINVAL, false,
			   "an installed policy cannot hold changes: use \"protect\"");
		return wrap_with_location(text, first_hold(file), NULL, err);
	}
	for (size_t i = 0; i < file->n_secrets; i++)
		if (check_secret(file->secrets[i], text, err) < 0)
			return bh_err_result(err);
	if (file->limits && check_limits(file->limits, text, err) < 0)
		return bh_err_result(err);
	return check_strings(lists, bh_countof(lists), text, err);
}

bool policy_file_allows_annotation(const Policy__File *file)
{
	return file->has_allow_annotation ? file->allow_annotation : file->n_secrets == 0;
}

int policy_file_load(const char *path, Policy__Role role, Policy__File **out, struct bh_err *err)
{
	static const char *const nullable[] = { "description", "allow",	    "allow_private",
						"secrets",     "unprotect", "prefix",
						"from_file",   "from_env",  "placeholder_env",
						NULL };
	bh_auto(bh_message_freep) Policy__File *file = NULL;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (bh_read_file(AT_FDCWD, path, FILE_SIZE_MAX, &text, err) < 0)
		return bh_err_result(err);
	if (json_decode_config(bh_buf_text(&text), text.size, &policy__file__descriptor, nullable,
			       &file, err) < 0 ||
	    policy_file_check(file, role, bh_buf_text(&text), err) < 0)
		return bh_wrap(err, "%s", path);
	if (file->narrowing)
		return bh_refuse(err, EINVAL, "%s: a policy has no key \"narrowing\"", path);
	*out = bh_take(&file);
	return 0;
}

int policy_installed_path(const char *name, char **out, struct bh_err *err)
{
	if (!made_of(name, LETTERS_AND_DIGITS "-_") || strlen(name) > NAME_MAX_SIZE)
		return bh_refuse(
			err, EINVAL,
			"a policy's name has 1 to %d letters, digits, dashes and underscores",
			NAME_MAX_SIZE);
	*out = bh_format(POLICY_INSTALLED_DIR "/%s.json", name);
	return 0;
}

static int add_from(struct policy *policy, Policy__Role role, const char *path, struct bh_err *err)
{
	Policy__File *file = NULL;

	if (policy_file_load(path, role, &file, err) < 0)
		return bh_err_result(err);
	policy_add(policy, role, path, file);
	return 0;
}

int policy_add_denials(struct policy *policy, struct bh_err *err)
{
	int result = add_from(policy, POLICY__ROLE__ADMINISTRATOR, POLICY_DENIALS_PATH, err);
	struct stat link;

	/* A link whose target has gone does not mean that the denials were withdrawn. */
	return result == -ENOENT && lstat(POLICY_DENIALS_PATH, &link) < 0 ? 0 : result;
}

int policy_add_installed(struct policy *policy, const char *name, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = NULL;
	int result = policy_installed_path(name, &path, err);

	if (result == 0)
		result = add_from(policy, POLICY__ROLE__INSTALLED, path, err);
	if (result == -ENOENT)
		return bh_refuse(err, EINVAL, "no policy \"%s\" is installed: it would be %s", name,
				 path);
	return result;
}
