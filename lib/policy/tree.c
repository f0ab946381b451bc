/* What a policy's layers say, together, about the files in a shared folder. */
#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"
#include "policy/layers.h"
#include "policy/pattern.h"

struct patterns {
	const char **items;
	size_t count;
};

bool policy_holds(const struct policy *policy)
{
	for (size_t i = 0; i < policy->contents->n_layers; i++)
		if (policy->contents->layers[i]->file->hold)
			return true;
	return false;
}

static bool keeps_default(const Policy__Layer *layer, const char *pattern)
{
	for (size_t i = 0; i < layer->file->n_unprotect; i++)
		if (policy_pattern_lifts(layer->file->unprotect[i], pattern))
			return false;
	return layer->role != POLICY__ROLE__ADMINISTRATOR;
}

static void append_pattern(struct patterns *patterns, const char *pattern)
{
	for (size_t i = 0; i < patterns->count; i++)
		if (bh_streq(patterns->items[i], pattern))
			return;
	patterns->items = bh_realloc(patterns->items, patterns->count + 1, sizeof(char *));
	patterns->items[patterns->count++] = pattern;
}

static void append_defaults(struct patterns *patterns, const Policy__Layer *layer,
			    const char *const *defaults)
{
	for (; *defaults; defaults++)
		if (keeps_default(layer, *defaults))
			append_pattern(patterns, *defaults);
}

size_t policy_protected(const struct policy *policy, const char ***out)
{
	struct patterns patterns = { 0 };

	for (size_t i = 0; i < policy->contents->n_layers; i++) {
		const Policy__Layer *layer = policy->contents->layers[i];

		for (size_t k = 0; k < layer->file->n_protect; k++)
			append_pattern(&patterns, layer->file->protect[k]);
		if (!policy_holds(policy))
			append_defaults(&patterns, layer, policy_default_patterns);
	}
	*out = patterns.items;
	return patterns.count;
}

size_t policy_held(const struct policy *policy, const char ***out)
{
	struct patterns patterns = { 0 };

	for (size_t i = 0; policy_holds(policy) && i < policy->contents->n_layers; i++) {
		const Policy__Layer *layer = policy->contents->layers[i];

		append_defaults(&patterns, layer, policy_default_patterns);
		if (layer->role == POLICY__ROLE__COMMAND_LINE)
			append_defaults(&patterns, layer, policy_held_patterns);
	}
	*out = patterns.items;
	return patterns.count;
}

/* Returns a path of the host as a folder's tree has it, or NULL if it lies elsewhere. */
static const char *in_tree(const char *path, const char *folder)
{
	if (!path || !folder || !bh_path_within(path, folder))
		return NULL;
	return bh_streq(folder, "/") ? path : path + strlen(folder);
}

/* Adds a pattern, or a path that concerns the folder. One that contains it covers the whole. */
static void add_to_set(Policy__FileSet *set, const char *entry, const char *folder)
{
	if (entry[0] != '/')
		bh_strings_add(&set->patterns, &set->n_patterns, entry);
	else if (folder && (in_tree(entry, folder) || bh_path_within(folder, entry)))
		bh_strings_add(&set->paths, &set->n_paths, in_tree(entry, folder) ?: "");
}

static void set_held(Policy__Tree *tree, const struct policy *policy, const char *folder)
{
	bh_auto(bh_freep) const char **defaults = NULL;
	size_t count = policy_held(policy, &defaults);
	Policy__FileSet *set = tree->held = bh_message_new(&policy__file_set__descriptor);

	for (size_t i = 0; i < count; i++) {
		if (policy_spares_dependencies(defaults[i]))
			bh_strings_add(&set->project_patterns, &set->n_project_patterns,
				       defaults[i]);
		else
			add_to_set(set, defaults[i], folder);
	}
	for (size_t i = 0; i < policy->contents->n_layers; i++) {
		const Policy__File *file = policy->contents->layers[i]->file;
		const char *outside = in_tree(file->hold_outside, folder);

		for (size_t k = 0; k < file->n_hold_paths; k++)
			add_to_set(set, file->hold_paths[k], folder);
		if (outside && *outside && !tree->held_outside)
			tree->held_outside = bh_strdup(outside);
	}
}

/* An installed policy keeps its defaults, whatever the command line says. */
static void set_not_held(Policy__Tree *tree, const struct policy *policy)
{
	bh_auto(bh_message_freep) Policy__FileSet *set =
		bh_message_new(&policy__file_set__descriptor);

	for (size_t i = 0; i < policy->contents->n_layers; i++) {
		const Policy__Layer *layer = policy->contents->layers[i];

		if (layer->role == POLICY__ROLE__INSTALLED)
			return;
		for (size_t k = 0; k < layer->file->n_hold_exceptions; k++)
			add_to_set(set, layer->file->hold_exceptions[k], NULL);
	}
	if (set->n_patterns > 0)
		tree->not_held = bh_take(&set);
}

/* A layer's exceptions count only if no other layer hides the files too. */
static void add_env_files(Policy__FileSet *set, const Policy__File *file, const char *folder)
{
	while (set->n_env_exceptions > 0)
		free(set->env_exceptions[--set->n_env_exceptions]);
	for (size_t i = 0; !set->env_files && i < file->n_unhide; i++) {
		const char *entry = file->unhide[i];

		if (entry[0] != '/' || (entry = in_tree(entry, folder)))
			bh_strings_add(&set->env_exceptions, &set->n_env_exceptions, entry);
	}
	set->has_env_files = set->env_files = true;
}

static void set_hidden(Policy__Tree *tree, const struct policy *policy, const char *folder)
{
	bh_auto(bh_message_freep) Policy__FileSet *set =
		bh_message_new(&policy__file_set__descriptor);

	for (size_t i = 0; i < policy->contents->n_layers; i++) {
		const Policy__File *file = policy->contents->layers[i]->file;

		for (size_t k = 0; k < file->n_hide; k++)
			add_to_set(set, file->hide[k], folder);
		for (size_t k = 0; k < file->n_hide_paths; k++)
			add_to_set(set, file->hide_paths[k], folder);
		if (file->hide_env_files)
			add_env_files(set, file, folder);
	}
	if (set->n_patterns > 0 || set->n_paths > 0 || set->env_files)
		tree->hidden = bh_take(&set);
}

/* Whether a folder holds the host's programs, which a pattern such as "*.pem" must not break. */
static bool is_system_folder(const char *folder)
{
	static const char *const folders[] = {
		"/usr",	  "/bin",    "/sbin",	 "/lib",     "/lib32",
		"/lib64", "/libx32", "/etc/ssl", "/etc/pki", "/etc/ssl/certs",
	};

	for (size_t i = 0; i < bh_countof(folders); i++)
		if (bh_streq(folder, folders[i]))
			return true;
	return false;
}

Policy__Tree *policy_tree(const struct policy *policy, const char *folder, bool writable)
{
	Policy__Tree *tree = bh_message_new(&policy__tree__descriptor);
	bh_auto(bh_freep) const char **refused = NULL;
	size_t count = writable ? policy_protected(policy, &refused) : 0;

	tree->host_top = bh_strdup(folder ?: "/");
	for (size_t i = 0; i < count; i++)
		bh_strings_add(&tree->refused, &tree->n_refused, refused[i]);
	if (writable && policy_holds(policy)) {
		set_held(tree, policy, folder);
		set_not_held(tree, policy);
	}
	if (writable || !is_system_folder(folder))
		set_hidden(tree, policy, folder);
	return tree;
}
