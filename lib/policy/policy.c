#include <ctype.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "policy/layers.h"

#define SECRET_SIZE_MAX (16 * BH_KIB)

struct policy *policy_new(void)
{
	struct policy *policy = bh_new(struct policy);

	policy->contents = bh_message_new(&policy__packed__descriptor);
	return policy;
}

static void free_rules(struct layer_rules *rules)
{
	free(rules->allow.items);
	free(rules->deny.items);
	free(rules->narrowed.items);
	free(rules->excepted.items);
}

void policy_free(struct policy *policy)
{
	if (!policy)
		return;
	for (size_t i = 0; i < policy->contents->n_layers; i++)
		free_rules(&policy->rules[i]);
	free(policy->rules);
	free(policy->private_folder);
	bh_message_free(policy->contents);
	free(policy);
}

const Policy__Packed *policy_contents(const struct policy *policy)
{
	return policy->contents;
}

void policy_set_private_folder(struct policy *policy, const char *path)
{
	free(policy->private_folder);
	policy->private_folder = bh_strdup(path);
}

const char *policy_private_folder(const struct policy *policy)
{
	return policy ? policy->private_folder : NULL;
}

static void append_rule(struct rules *rules, const char *text)
{
	struct bh_err checked_before;

	rules->items = bh_realloc(rules->items, rules->count + 1, sizeof(struct policy_rule));
	if (policy_rule_parse(text, &rules->items[rules->count], &checked_before) == 0)
		rules->count++;
}

static struct layer_rules parse_rules(const Policy__File *file)
{
	struct layer_rules rules = { 0 };

	for (size_t i = 0; i < file->n_allow; i++)
		append_rule(&rules.allow, file->allow[i]);
	for (size_t i = 0; i < file->n_deny; i++)
		append_rule(&rules.deny, file->deny[i]);
	for (size_t i = 0; file->narrowing && i < file->narrowing->n_deny; i++)
		append_rule(&rules.narrowed, file->narrowing->deny[i]);
	for (size_t i = 0; file->narrowing && i < file->narrowing->n_except; i++)
		append_rule(&rules.excepted, file->narrowing->except[i]);
	return rules;
}

void policy_add(struct policy *policy, Policy__Role role, const char *origin, Policy__File *file)
{
	Policy__Layer *layer = bh_message_new(&policy__layer__descriptor);
	Policy__Packed *contents = policy->contents;
	size_t index = contents->n_layers++;

	layer->role = role;
	layer->origin = bh_strdup(origin);
	layer->file = file;
	contents->layers = bh_realloc(contents->layers, index + 1, sizeof(Policy__Layer *));
	contents->layers[index] = layer;
	policy->rules = bh_realloc(policy->rules, index + 1, sizeof(struct layer_rules));
	policy->rules[index] = parse_rules(file);
}

static void replace_strings(char ***strings, size_t *count, char *const *new, size_t new_count)
{
	while (*count > 0)
		free((*strings)[--*count]);
	for (size_t i = 0; i < new_count; i++)
		bh_strings_add(strings, count, new[i]);
}

void policy_set_egress(struct policy *policy, const Policy__File *file)
{
	for (size_t i = 0; i < policy->contents->n_layers; i++) {
		Policy__File *own = policy->contents->layers[i]->file;

		if (policy->contents->layers[i]->role != POLICY__ROLE__COMMAND_LINE)
			continue;
		replace_strings(&own->allow, &own->n_allow, file->allow, file->n_allow);
		replace_strings(&own->deny, &own->n_deny, file->deny, file->n_deny);
		own->allow_private = file->allow_private;
		bh_message_free(own->narrowing);
		own->narrowing = bh_message_copy(file->narrowing);
		free_rules(&policy->rules[i]);
		policy->rules[i] = parse_rules(own);
	}
}

void policy_pack(const struct policy *policy, struct bh_buf *out)
{
	bh_message_pack(policy->contents, out);
}

int policy_unpack(const void *data, size_t size, struct policy **out, struct bh_err *err)
{
	Policy__Packed *contents = policy__packed__unpack(NULL, size, data);

	if (!contents)
		return bh_refuse(err, EINVAL, "the packed policy is malformed");
	*out = bh_new(struct policy);
	(*out)->contents = contents;
	(*out)->rules = bh_alloc(contents->n_layers, sizeof(struct layer_rules));
	for (size_t i = 0; i < contents->n_layers; i++)
		(*out)->rules[i] = parse_rules(contents->layers[i]->file);
	return 0;
}

/* Trims the byte-order mark and the line's end that editors add, which are not part of a secret. */
static const char *trim(char *text)
{
	for (size_t length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]);)
		text[--length] = '\0';
	return bh_skip_prefix(text, BH_BYTE_ORDER_MARK) ?: text;
}

static int read_secret(const Policy__Secret *secret, char **out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(bh_freep) char *value = NULL;
	const char *source = secret->from_file ?: secret->from_env, *core;

	if (!secret->from_file)
		bh_buf_printf(&text, "%s", getenv(source) ?: "");
	else if (bh_read_file(AT_FDCWD, source, SECRET_SIZE_MAX, &text, err) < 0)
		return bh_err_result(err);
	if (memchr(bh_buf_text(&text), '\0', text.size))
		return bh_refuse(err, EINVAL, "%s holds a NUL", source);
	core = text.data ? trim((char *)text.data) : "";
	if (!*core)
		return bh_refuse(err, EINVAL, "%s is unset or empty", source);
	value = bh_format("%s%s", secret->prefix ?: "", core);
	for (const char *c = value; *c; c++)
		if (iscntrl((unsigned char)*c))
			return bh_refuse(
				err, EINVAL,
				"%s, or its prefix, holds a line break or another control character",
				source);
	*out = bh_take(&value);
	return 0;
}

static int add_injection(Policy__Packed *contents, const Policy__Secret *secret, struct bh_err *err)
{
	Policy__Injection *injection;
	char *value = NULL;

	if (read_secret(secret, &value, err) < 0)
		return bh_wrap(err, "the secret for %s", secret->host);
	injection = bh_message_new(&policy__injection__descriptor);
	injection->host = bh_strdup(secret->host);
	injection->header = bh_strdup(secret->header);
	injection->value = value;
	injection->has_prefix_size = true;
	injection->prefix_size = strlen(secret->prefix ?: "");
	contents->injections = bh_realloc(contents->injections, contents->n_injections + 1,
					  sizeof(Policy__Injection *));
	contents->injections[contents->n_injections++] = injection;
	return 0;
}

int policy_read_secrets(struct policy *policy, struct bh_err *err)
{
	Policy__Packed *contents = policy->contents;
	const Policy__Layer *above = NULL;

	for (size_t i = 0; i < contents->n_layers; i++) {
		const Policy__Layer *layer = contents->layers[i];

		/* Beneath the operator's policy, no other may hand out the host's secrets. */
		if (above && layer->role == POLICY__ROLE__INSTALLED && layer->file->n_secrets > 0)
			return bh_refuse(err, EINVAL, "%s: its secrets would loosen %s",
					 layer->origin, above->origin);
		if (layer->role == POLICY__ROLE__INSTALLED)
			above = layer;
		for (size_t k = 0; k < layer->file->n_secrets; k++)
			if (add_injection(contents, layer->file->secrets[k], err) < 0)
				return bh_wrap(err, "%s", layer->origin);
	}
	return 0;
}

/*
 * Resolves a denied path, which may not exist yet and still lie behind a symlink, as
 * /var/run/docker.sock does. The caller frees the result.
 */
static char *resolve_denied(const char *path)
{
	bh_auto(bh_closep) int root_fd = open("/", O_PATH | O_CLOEXEC);
	char *real = realpath(path, NULL);
	struct bh_err err;

	if (real || bh_resolve_in_root(root_fd, path, &real, &err) == 0)
		return real;
	real = bh_strdup(path); /* we may not look inside */
	for (size_t size = strlen(real); size > 1 && real[size - 1] == '/';)
		real[--size] = '\0';
	return real;
}

bool policy_may_share(const struct policy *policy, const char *path, struct policy_reason *why)
{
	for (size_t i = 0; i < policy->contents->n_layers; i++) {
		const Policy__Layer *layer = policy->contents->layers[i];

		for (size_t k = 0; k < layer->file->n_deny_paths; k++) {
			const char *denied = layer->file->deny_paths[k];
			bh_auto(bh_freep) char *real = resolve_denied(denied);

			if (!bh_path_within(path, real) && !bh_path_within(real, path))
				continue;
			snprintf(why->text, sizeof(why->text), "%s is in \"deny_paths\" of %s",
				 denied, layer->origin);
			return false;
		}
	}
	snprintf(why->text, sizeof(why->text), "no \"deny_paths\" holds it");
	return true;
}

static void lower(uint32_t *limit, uint32_t other)
{
	if (other && (!*limit || other < *limit))
		*limit = other;
}

Policy__Limits policy_limits(const struct policy *policy)
{
	Policy__Limits lowest = POLICY__LIMITS__INIT;

	for (size_t i = 0; i < policy->contents->n_layers; i++) {
		const Policy__Limits *limits = policy->contents->layers[i]->file->limits;

		if (!limits)
			continue;
		lower(&lowest.memory_mib, limits->memory_mib);
		lower(&lowest.cpu_millis, limits->cpu_millis);
		lower(&lowest.pids, limits->pids);
		lower(&lowest.timeout_s, limits->timeout_s);
	}
	return lowest;
}
