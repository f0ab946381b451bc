#include "access.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "net/publication.h"
#include "oci/edit.h"
#include "policy/file.h"
#include "policy/pattern.h"
#include "units.h"

#define FLAGS_ORIGIN "the command line"

static int add_rules(Policy__File *file, const struct access_args *args, struct bh_err *err)
{
	struct policy_rule rule;

	for (size_t i = 0; i < args->allow.count; i++) {
		if (policy_rule_parse(args->allow.items[i], &rule, err) < 0)
			return bh_wrap(err, "--allow");
		bh_strings_add(&file->allow, &file->n_allow, args->allow.items[i]);
	}
	for (size_t i = 0; i < args->protect.count; i++) {
		const char *pattern =
			bh_skip_prefix(args->protect.items[i], "./") ?: args->protect.items[i];

		if (policy_pattern_check(pattern, err) < 0)
			return bh_wrap(err, "--protect");
		bh_strings_add(&file->protect, &file->n_protect, pattern);
	}
	file->has_allow_private = true;
	file->allow_private |= args->allow_private;
	return 0;
}

static int parse_memory(const char *text, double *mib, struct bh_err *err)
{
	int64_t bytes = 0;
	int result = units_parse_size(text, &bytes, err);

	*mib = (double)bytes / BH_MIB;
	return result;
}

static int parse_number(const char *text, double *out, struct bh_err *err)
{
	if (!*text || text[strspn(text, "0123456789.")] || strchr(text, '.') != strrchr(text, '.'))
		return bh_refuse(err, EINVAL, "\"%s\" is not a number", text);
	*out = strtod(text, NULL);
	return 0;
}

static int parse_count(const char *text, double *out, struct bh_err *err)
{
	if (strchr(text, '.'))
		return bh_refuse(err, EINVAL, "\"%s\" is not a whole number", text);
	return parse_number(text, out, err);
}

static int parse_cpus(const char *text, double *millis, struct bh_err *err)
{
	if (parse_number(text, millis, err) < 0)
		return bh_err_result(err);
	*millis = *millis * 1000 - 0.5; /* so that it rounds to the nearest */
	return 0;
}

static int parse_timeout(const char *text, double *s, struct bh_err *err)
{
	int64_t ms = 0;
	int result = units_parse_timeout(text, &ms, err);

	*s = (double)ms / 1000;
	return result;
}

static int set_limits(Policy__File *file, const struct access_args *args, struct bh_err *err)
{
	Policy__Limits *limits = file->limits;
	const struct {
		const char *flag, *text;
		int (*parse)(const char *text, double *out, struct bh_err *err);
		protobuf_c_boolean *has;
		uint32_t *value;
	} flags[] = {
		{ "--memory", args->memory, parse_memory, &limits->has_memory_mib,
		  &limits->memory_mib },
		{ "--cpus", args->cpus, parse_cpus, &limits->has_cpu_millis, &limits->cpu_millis },
		{ "--pids", args->pids, parse_count, &limits->has_pids, &limits->pids },
		{ "--timeout", args->timeout, parse_timeout, &limits->has_timeout_s,
		  &limits->timeout_s },
	};

	for (size_t i = 0; i < bh_countof(flags); i++) {
		double value = 0;

		if (!flags[i].text)
			continue;
		if (flags[i].parse(flags[i].text, &value, err) < 0)
			return bh_wrap(err, "%s", flags[i].flag);
		if (value <= 0 || value >= UINT32_MAX)
			return bh_refuse(err, EINVAL, "%s: %s is out of range", flags[i].flag,
					 flags[i].text);
		if (!*flags[i].has || value < *flags[i].value) /* the file's may be lower */
			*flags[i].value = (uint32_t)value + (value > (uint32_t)value);
		*flags[i].has = true;
		if (policy_file_check(file, POLICY__ROLE__COMMAND_LINE, NULL, err) < 0)
			return bh_wrap(err, "%s %s", flags[i].flag, flags[i].text);
	}
	return 0;
}

static int set_audit(Policy__File *file, const struct access_args *args, struct bh_err *err)
{
	if (!args->audit)
		return 0;
	if (file->audit)
		return bh_refuse(err, EINVAL, "--audit: %s already sends the log to %s",
				 args->policy, file->audit);
	file->audit = bh_absolute_path(args->audit);
	return file->audit ? 0 : bh_fail(err, errno, "find the working directory");
}

int access_policy(const struct access_args *args, Policy__File **out, char **origin,
		  struct bh_err *err)
{
	bh_auto(bh_message_freep) Policy__File *file = NULL;

	if (!args->policy) {
		file = bh_message_new(&policy__file__descriptor);
		file->has_version = true;
		file->version = POLICY_VERSION;
	} else if (policy_file_load(args->policy, POLICY__ROLE__COMMAND_LINE, &file, err) < 0) {
		return bh_err_result(err);
	}
	if (!file->limits)
		file->limits = bh_message_new(&policy__limits__descriptor);
	if (add_rules(file, args, err) < 0 || set_limits(file, args, err) < 0 ||
	    set_audit(file, args, err) < 0)
		return bh_err_result(err);
	*origin = (args->policy ? bh_absolute_path(args->policy) : NULL) ?: bh_strdup(FLAGS_ORIGIN);
	*out = bh_take(&file);
	return 0;
}

Oci__Mount *access_bind(const char *source, const char *destination, bool writable)
{
	return oci_mount_new("bind", source, destination,
			     writable ? "rbind,nodev" : "rbind,ro,rro,nodev");
}

bool access_is_writable(const Oci__Mount *bind)
{
	for (size_t i = 0; i < bind->n_options; i++)
		if (bh_streq(bind->options[i], "ro"))
			return false;
	return true;
}

int access_parse_mount(const char *text, Oci__Mount **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(text);
	bh_auto(bh_freep) char *source = NULL;
	char *rest = copy, *last = strrchr(copy, ':');
	bool writable = bh_streq(last, ":rw");

	if (writable || bh_streq(last, ":ro"))
		*last = '\0';
	source = realpath(strsep(&rest, ":"), NULL);
	if (!source)
		return bh_fail(err, errno, "--mount %s", copy);
	if (rest && (rest[0] != '/' || strchr(rest, ':')))
		return bh_refuse(
			err, EINVAL,
			"--mount %s: expected SOURCE[:DESTINATION][:ro|:rw], with an absolute destination",
			text);
	*out = access_bind(source, rest ?: source, writable);
	return 0;
}

int access_add_variables(const struct cli_list *asked, char ***environment, size_t *count,
			 struct bh_err *err)
{
	for (size_t i = 0; i < asked->count; i++) {
		const char *text = asked->items[i], *ours = getenv(text);
		bh_auto(bh_freep) char *entry = strchr(text, '=') || !ours
							? bh_strdup(text)
							: bh_format("%s=%s", text, ours);

		if (entry[0] == '=' || !strchr(entry, '='))
			return bh_refuse(
				err, EINVAL,
				"--env %s: expected NAME=VALUE, or the name of a variable that is set",
				text);
		oci_put_variable(environment, count, entry);
	}
	return 0;
}

int access_add_ports(const struct cli_list *asked, char ***ports, size_t *count, struct bh_err *err)
{
	struct net_publication parsed;

	for (size_t i = 0; i < asked->count; i++) {
		if (net_publication_parse(asked->items[i], &parsed, err) < 0)
			return bh_wrap(err, "--publish");
		bh_strings_add(ports, count, asked->items[i]);
	}
	return 0;
}

int access_parse_disk(const char *text, uint64_t *bytes, struct bh_err *err)
{
	int64_t parsed = 0;

	if (text && units_parse_size(text, &parsed, err) < 0)
		return bh_wrap(err, "--disk");
	if (text && parsed <= 0)
		return bh_refuse(err, EINVAL, "--disk: %s is out of range", text);
	*bytes = parsed;
	return 0;
}
