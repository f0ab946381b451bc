/* Tells the agent what to mount, so that a container shows the tree that the host has built. */
#include "base/alloc.h"
#include "base/message.h"
#include "mounts/assembly.h"
#include "mounts/flags.h"

static bool is_hidden(const struct assembly *assembly, const struct entry *entry)
{
	for (const struct entry *e = entry + 1; e < assembly->entries + assembly->count; e++)
		if (entry_covers(e, entry->destination))
			return true;
	return entry->masked;
}

static void replace(char **field, const char *text)
{
	free(*field);
	*field = bh_strdup(text);
}

static struct tree_mount describe(const struct assembly *assembly, struct entry *entry)
{
	Agent__Mount *mount = bh_message_new(&agent__mount__descriptor);

	mount->spec = bh_message_copy(entry->mount);
	replace(&mount->spec->destination, entry->destination);
	if (entry->source.kind == SOURCE_HOST) {
		replace(&mount->spec->type, "bind");
		mount_flags_impose(mount->spec, entry->source.host_flags);
		mount->share_path =
			bh_format("%s%s", assembly->tree->root_share_path, entry->destination);
	} else if (entry->source.kind == SOURCE_GUEST_PATH) {
		replace(&mount->spec->source, entry->source.guest_path);
	} else {
		mount->share_path = bh_take(&entry->original);
	}
	return (struct tree_mount){
		.message = mount,
		.host_folder = entry->source.kind == SOURCE_HOST && entry->source.type == S_IFDIR,
		.host_path = bh_take(&entry->source.host_path),
		.socket_fd = bh_take_fd(&entry->source.socket_fd),
	};
}

/* Adds a mount that the spec does not list, for the sake of its flags. */
static Agent__Mount *add_mount(struct tree *tree, const char *destination, const char *option,
			       unsigned long flags)
{
	Agent__Mount *mount = bh_message_new(&agent__mount__descriptor);

	mount->spec = bh_message_new(&oci__mount__descriptor);
	mount->spec->destination = bh_strdup(destination);
	bh_strings_add(&mount->spec->options, &mount->spec->n_options, option);
	mount_flags_impose(mount->spec, flags);
	tree->mounts[tree->mount_count++] = (struct tree_mount){ mount, .socket_fd = -1 };
	return mount;
}

static void describe_submounts(const struct assembly *assembly, const struct source *parent)
{
	for (size_t i = 0; i < assembly->submount_count; i++) {
		const struct submount *submount = &assembly->submounts[i];
		Agent__Mount *mount;

		if (submount->parent != parent || submount->masked)
			continue;
		mount = add_mount(assembly->tree, submount->path, "dev", submount->flags);
		mount->spec->type = bh_strdup("bind");
		mount->share_path =
			bh_format("%s%s", assembly->tree->root_share_path, submount->path);
	}
}

void assembly_describe(struct assembly *assembly)
{
	struct tree *tree = assembly->tree;

	tree->mounts =
		bh_alloc(1 + assembly->count + assembly->submount_count, sizeof(struct tree_mount));
	if (assembly->root.host_flags)
		add_mount(tree, "/", "remount", assembly->root.host_flags);
	describe_submounts(assembly, &assembly->root);
	for (struct entry *e = assembly->entries; e < assembly->entries + assembly->count; e++) {
		if (is_hidden(assembly, e))
			continue;
		tree->mounts[tree->mount_count++] = describe(assembly, e);
		describe_submounts(assembly, &e->source);
	}
}
