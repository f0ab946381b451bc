#include "enforce/restrict.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/path.h"
#include "enforce/trust.h"
#include "oci/edit.h"
#include "policy/headers.h"
#include "resources/quota.h"

#define CPU_PERIOD_US 100000
#define PLACEHOLDER "bulkhead-placeholder"

/*
 * Lowers a limit to most. Zero or less is no limit, as Docker writes it. An unset one is set only
 * with fill.
 */
static void lower(protobuf_c_boolean *has, int64_t *value, int64_t most, bool fill)
{
	if (*has && *value != 0 ? *value > 0 && *value <= most : !fill)
		return;
	*has = true;
	*value = most;
}

/* Makes *part if it is missing and must be filled. False if there is none. */
static bool need(void *part, const ProtobufCMessageDescriptor *descriptor, bool fill)
{
	if (!*(void **)part && fill)
		*(void **)part = bh_message_new(descriptor);
	return *(void **)part != NULL;
}

static void limit_memory(Oci__Memory *memory, int64_t most, bool fill)
{
	lower(&memory->has_limit, &memory->limit, most, fill);
	if (memory->reservation > most)
		memory->reservation = most;
}

/* Lowers the CPU quota. It means nothing without its period, so the two are set together. */
static void limit_cpu(Oci__Cpu *cpu, uint32_t millis, bool fill)
{
	if (!fill && !cpu->quota && !cpu->period)
		return;
	cpu->has_period = true;
	cpu->period = cpu->period ?: CPU_PERIOD_US;
	lower(&cpu->has_quota, &cpu->quota, (int64_t)(cpu->period * millis / 1000), true);
}

/* Whether an entry of unified would lift one of the limits, which it is written after. */
static bool exceeds(Oci__StringEntry *entry, const Policy__Limits *limits)
{
	const Oci__Resources change = { PROTOBUF_C_MESSAGE_INIT(&oci__resources__descriptor),
					.n_unified = 1, .unified = &entry };
	bh_auto(bh_message_freep) Oci__Resources *none = quota_new();
	bh_auto(bh_message_freep) Oci__Resources *asked = NULL;
	int64_t amount, most;
	struct bh_err err;

	if (quota_merge(none, &change, &asked, &err) < 0)
		asked = quota_new();
	if (limits->memory_mib && bh_streq(entry->key, "memory.max")) {
		amount = asked->memory->limit;
		most = (int64_t)(limits->memory_mib * BH_MIB);
	} else if (limits->cpu_millis && bh_streq(entry->key, "cpu.max")) {
		amount = asked->cpu->quota;
		most = (int64_t)(asked->cpu->period * limits->cpu_millis / 1000);
	} else if (limits->pids && bh_streq(entry->key, "pids.max")) {
		amount = strtoll(entry->value, NULL, 0);
		most = limits->pids;
	} else {
		return false;
	}
	return amount <= 0 || amount > most;
}

static void drop_overrides(Oci__Resources *resources, const Policy__Limits *limits)
{
	size_t kept = 0;

	for (size_t i = 0; i < resources->n_unified; i++) {
		Oci__StringEntry *entry = resources->unified[i];

		if (exceeds(entry, limits)) {
			bh_warn("linux.resources.unified: %s gives way to the policy's limit",
				entry->key);
			bh_message_free(entry);
		} else {
			resources->unified[kept++] = entry;
		}
	}
	resources->n_unified = kept;
}

void restrict_resources(const struct policy *policy, Oci__Resources **resources, bool fill)
{
	Policy__Limits limits = policy_limits(policy);
	Oci__Resources *r;

	if (!need(resources, &oci__resources__descriptor, fill))
		return;
	r = *resources;
	if (limits.memory_mib && need(&r->memory, &oci__memory__descriptor, fill))
		limit_memory(r->memory, (int64_t)(limits.memory_mib * BH_MIB), fill);
	if (limits.cpu_millis && need(&r->cpu, &oci__cpu__descriptor, fill))
		limit_cpu(r->cpu, limits.cpu_millis, fill);
	if (limits.pids && need(&r->pids, &oci__pids__descriptor, fill))
		lower(&r->pids->has_limit, &r->pids->limit, limits.pids, fill);
	drop_overrides(r, &limits);
}

void restrict_default_memory(Oci__Resources **resources, uint32_t memory_mib)
{
	if (need(resources, &oci__resources__descriptor, true) &&
	    need(&(*resources)->memory, &oci__memory__descriptor, true) &&
	    (*resources)->memory->limit <= 0)
		limit_memory((*resources)->memory, (int64_t)(memory_mib * BH_MIB), true);
}

void restrict_environment(const struct policy *policy, Oci__Process *process)
{
	const Policy__Packed *contents = policy_contents(policy);

	if (policy_needs_authority(policy))
		trust_set_variables(process);
	for (size_t i = 0; i < contents->n_layers; i++) {
		const Policy__File *file = contents->layers[i]->file;

		for (size_t k = 0; k < file->n_secrets; k++)
			if (file->secrets[k]->placeholder_env)
				oci_set_variable(process, file->secrets[k]->placeholder_env,
						 PLACEHOLDER);
	}
}

void restrict_resolver_files(Oci__Spec *spec)
{
	for (size_t i = 0; i < spec->n_mounts; i++) {
		Oci__Mount *mount = spec->mounts[i];

		if (!bh_streq(mount->destination, "/etc/resolv.conf") &&
		    !bh_streq(mount->destination, "/etc/hosts"))
			continue;
		mount->options = bh_realloc(mount->options, mount->n_options + 1, sizeof(char *));
		mount->options[mount->n_options++] = bh_strdup("ro");
	}
}

/* Adds a pattern, and takes its text. One that is NULL or empty is dropped. */
static void add_pattern(Policy__Tree *tree, char *pattern)
{
	if (pattern && *pattern)
		bh_strings_add(&tree->refused, &tree->n_refused, pattern);
	free(pattern);
}

/* Protects what a path leads to, and each symlink on its way, where those lie in folder. */
static void add_path(Policy__Tree *tree, const char *path, const char *folder)
{
	bh_auto(bh_freep) char *rest = path && path[0] == '/' ? bh_strdup(path) : NULL;

	add_pattern(tree, bh_path_beneath(path, folder));
	for (char *slash; rest && (slash = strrchr(rest, '/'));) {
		struct stat found;
		bool is_link = lstat(rest, &found) == 0 && S_ISLNK(found.st_mode);
		bh_auto(bh_freep) char *parent = NULL;

		*slash = '\0';
		parent = is_link ? bh_path_beneath(*rest ? rest : "/", folder) : NULL;
		if (parent)
			add_pattern(tree,
				    bh_format("%s%s%s", parent, *parent ? "/" : "", slash + 1));
	}
}

Policy__Tree *restrict_tree(const struct policy *policy, const char *folder, bool writable,
			    const char *cache_dir)
{
	const Policy__Packed *contents = policy_contents(policy);
	Policy__Tree *tree = policy_tree(policy, folder, writable);

	if (!writable)
		return tree;
	for (size_t i = 0; i < contents->n_layers; i++) {
		add_path(tree, contents->layers[i]->origin, folder);
		add_path(tree, contents->layers[i]->file->audit, folder);
	}
	add_path(tree, cache_dir, folder);
	add_path(tree, policy_private_folder(policy), folder);
	return tree;
}
