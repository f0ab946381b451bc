/* Lists what the sandbox's root is made of: the host's files, and entries on the disk. */
#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"
#include "do/plan.h"

static bool has_entry(const Root__Setup *setup, const char *path)
{
	for (size_t i = 0; i < setup->n_entries; i++)
		if (bh_streq(setup->entries[i]->path, path))
			return true;
	return false;
}

static Root__Entry *append_entry(struct do_plan *plan, const char *path, mode_t mode)
{
	Root__Setup *setup = plan->sandbox->workspace->setup;
	Root__Entry *entry = bh_message_new(&root__entry__descriptor);

	entry->path = bh_strdup(path);
	entry->has_mode = true;
	entry->mode = mode;
	entry->has_users = entry->users = bh_path_within(path, plan->user.home);
	setup->entries = bh_realloc(setup->entries, setup->n_entries + 1, sizeof(void *));
	setup->entries[setup->n_entries++] = entry;
	return entry;
}

/*
 * The folders that hold the host's files are made on the host, and so without root they would be
 * the user's. Those that hold a mount are made by the guest agent, and would be root's.
 */
static void add_parents(struct do_plan *plan, const char *path, bool outside_home_too)
{
	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		bh_auto(bh_freep) char *parent = bh_format("%.*s", (int)(slash - path), path);

		if ((outside_home_too || bh_path_within(parent, plan->user.home)) &&
		    !has_entry(plan->sandbox->workspace->setup, parent))
			append_entry(plan, parent, 0755);
	}
}

void do_add_parents(struct do_plan *plan, const char *path)
{
	add_parents(plan, path, false);
}

static Root__Entry *add_entry(struct do_plan *plan, const char *path, mode_t mode)
{
	do_add_parents(plan, path);
	return append_entry(plan, path, mode);
}

/* The file server checks what lies within. The user's own folder of programs may be private. */
static bool may_show(const struct do_plan *plan, const char *path)
{
	struct stat file;

	return stat(path, &file) == 0 &&
	       (bh_is_public(file.st_mode) ||
		(S_ISDIR(file.st_mode) && bh_path_within(path, plan->user.home)));
}

void do_add_host_files(struct do_plan *plan, const char *path)
{
	Root__Lower *lower = plan->sandbox->workspace->lower;

	if (!plan->host_programs || !may_show(plan, path))
		return;
	add_parents(plan, path, geteuid() != 0);
	bh_strings_add(&lower->paths, &lower->n_paths, path);
}

void do_mask_host_file(struct do_plan *plan, const char *path)
{
	Root__Lower *lower = plan->sandbox->workspace->lower;

	if (plan->host_programs)
		bh_strings_add(&lower->masked, &lower->n_masked, path);
}

void do_add_file(struct do_plan *plan, const char *path, const char *text, mode_t mode,
		 unsigned flags)
{
	Root__Entry *entry = add_entry(plan, path, mode);

	entry->content = bh_strdup(text);
	entry->has_if_missing = entry->if_missing = (flags & DO_FILE_IF_MISSING) != 0;
}

void do_add_symlink(struct do_plan *plan, const char *path, const char *target)
{
	add_entry(plan, path, ACCESSPERMS)->target = bh_strdup(target);
}

void do_add_folder(struct do_plan *plan, const char *path, mode_t mode)
{
	add_entry(plan, path, mode);
}

void do_add_account(struct do_plan *plan, const char *path, const char *line)
{
	add_entry(plan, path, 0644)->account = bh_strdup(line);
}
