#include "named/agreement.h"

#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"

#define LATEST ":latest"

/* The flags that set the fields of a policy. --policy sets the others. */
static const struct {
	const char *field, *flag;
} flags[] = {
	{ "allow", "--allow" },
	{ "allow_private", "--allow-private" },
	{ "protect", "--protect" },
	{ "unprotect", "--unprotect" },
	{ "hide", "--hide" },
	{ "unhide", "--unhide" },
	{ "audit", "--audit" },
	{ "memory_mib", "--memory" },
	{ "cpu_millis", "--cpus" },
	{ "pids", "--pids" },
	{ "hold_exceptions", "--unprotect" },
};

static bool is_same_image(const char *a, const char *b)
{
	return bh_streq(a, b) || bh_streq(bh_skip_prefix(a, b), LATEST) ||
	       bh_streq(bh_skip_prefix(b, a), LATEST);
}

int agreement_check_root(const struct store_entry *sandbox, const struct named_config *asked,
			 struct bh_err *err)
{
	const Store__Workspace *made =
		sandbox->record->sandbox ? sandbox->record->sandbox->workspace : NULL;
	const Root__Lower *wanted = asked->sandbox->workspace->lower;
	const char *image = sandbox->record->source, *tree;

	if (!made)
		return bh_refuse(
			err, EEXIST,
			"the sandbox \"%s\" was not made by bulkhead do: use bulkhead sandbox exec, or another --name",
			sandbox->name);
	tree = made->lower ? made->lower->tree : NULL;
	if (made->lower ? wanted && bh_streq(tree ?: "", wanted->tree ?: "")
			: asked->image && is_same_image(image, asked->image))
		return 0;
	return bh_refuse(
		err, EINVAL,
		"the sandbox \"%s\" was made with %s%s: ask for the same, use another --name, or run bulkhead sandbox remove %s",
		sandbox->name,
		!made->lower ? "--image " : tree ? "--rootfs " : "neither --image nor --rootfs",
		!made->lower ? image : tree ?: "", sandbox->name);
}

static bool is_same_message(const void *a, const void *b)
{
	bh_auto(bh_buf_free) struct bh_buf first = { 0 }, second = { 0 };

	bh_message_pack(a, &first);
	bh_message_pack(b, &second);
	return first.size == second.size &&
	       (first.size == 0 || memcmp(first.data, second.data, first.size) == 0);
}

/* The values of a field of strings or messages. */
struct values {
	void *const *items;
	size_t count;
	bool are_strings;
};

static struct values values_of(const void *message, const ProtobufCFieldDescriptor *field)
{
	void *const *slot = (void *const *)((const char *)message + field->offset);
	bool are_strings = field->type == PROTOBUF_C_TYPE_STRING;

	if (field->label != PROTOBUF_C_LABEL_REPEATED)
		return (struct values){ slot, *slot != NULL, are_strings };
	return (struct values){ *slot,
				*(const size_t *)((const char *)message + field->quantifier_offset),
				are_strings };
}

static bool includes(struct values all, struct values some)
{
	for (size_t i = 0, k; i < some.count; i++) {
		for (k = 0; k < all.count; k++)
			if (all.are_strings ? bh_streq(all.items[k], some.items[i])
					    : is_same_message(all.items[k], some.items[i]))
				break;
		if (k == all.count)
			return false;
	}
	return true;
}

/* A policy's other fields are numbers and switches of 32 bits, in which 0 asks for nothing. */
static bool agrees_on(const void *running, const void *asked, const ProtobufCFieldDescriptor *field)
{
	struct values has, wants;
	uint32_t number;

	if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE) {
		memcpy(&number, (const char *)asked + field->offset, sizeof(number));
		return !number ||
		       memcmp(&number, (const char *)running + field->offset, sizeof(number)) == 0;
	}
	has = values_of(running, field);
	wants = values_of(asked, field);
	/* Whoever lists the hosts to allow means that there are no others. */
	if (bh_streq(field->name, "allow") && wants.count > 0 && !includes(wants, has))
		return false;
	return includes(has, wants);
}

/* These come from no flag, and may have changed since the sandbox started. */
static bool is_found_on_host(const ProtobufCFieldDescriptor *field)
{
	return bh_streq(field->name, "hold_paths") || bh_streq(field->name, "hide_paths");
}

/* Returns the flag for the first field on which two messages of one type disagree, or NULL. */
static const char *find_disagreement(const ProtobufCMessage *running, const ProtobufCMessage *asked)
{
	for (unsigned i = 0; i < asked->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &asked->descriptor->fields[i];

		if (field->descriptor == &policy__limits__descriptor || is_found_on_host(field) ||
		    agrees_on(running, asked, field))
			continue;
		for (size_t k = 0; k < bh_countof(flags); k++)
			if (bh_streq(flags[k].field, field->name))
				return flags[k].flag;
		return "--policy";
	}
	return NULL;
}

static bool has_mounts(const Store__Sandbox *running, const Store__Sandbox *asked)
{
	const struct values all = { (void *const *)running->mounts, running->n_mounts };

	for (size_t i = 0; i < asked->n_mounts; i++)
		if (!bh_streq(asked->mounts[i]->destination, asked->workspace->path) &&
		    !includes(all, (struct values){ (void *const *)&asked->mounts[i], 1 }))
			return false;
	return true;
}

static const char *find_other_flag(const Store__Record *record, const struct named_config *config)
{
	const Store__Sandbox *running = record->sandbox, *asked = config->sandbox;
	const Policy__Limits none = POLICY__LIMITS__INIT;

	/* A policy file that allows no host means that too. */
	if (asked->policy_origin[0] == '/' && asked->policy->n_allow < running->policy->n_allow)
		return "--policy";
	if (!has_mounts(running, asked))
		return "--mount";
	if (!includes((struct values){ (void *const *)running->publish, running->n_publish, true },
		      (struct values){ (void *const *)asked->publish, asked->n_publish, true }))
		return "--publish";
	if (config->disk_bytes &&
	    bh_round_up(config->disk_bytes, BH_MIB) != record->disk->size_bytes)
		return "--disk";
	return find_disagreement(&running->policy->base, &asked->policy->base)
		       ?: find_disagreement(&(running->policy->limits ?: &none)->base,
					    &(asked->policy->limits ?: &none)->base);
}

int agreement_check_running(const struct store_entry *sandbox, const struct named_config *asked,
			    const char *installed_policy, struct bh_err *err)
{
	const Store__Sandbox *running = sandbox->record->sandbox;
	const char *flag = find_other_flag(sandbox->record, asked);

	if (!bh_path_within(asked->sandbox->workspace->path, running->workspace->path))
		return bh_refuse(
			err, EBUSY,
			"the sandbox \"%s\" is running in %s: go there, wait until it has stopped, or use another --name",
			sandbox->name, running->workspace->path);
	if (installed_policy && !bh_streq(installed_policy, running->installed_policy))
		flag = "--policy";
	if (!flag)
		return 0;
	return bh_refuse(
		err, EBUSY,
		"the sandbox \"%s\" is running with another %s: leave that out to join it as it is, or wait until it has stopped",
		sandbox->name, flag);
}
