#include "oci/edit.h"

#include "base/alloc.h"
#include "base/message.h"

Oci__Mount *oci_mount_new(const char *type, const char *source, const char *destination,
			  const char *options)
{
	Oci__Mount *mount = bh_message_new(&oci__mount__descriptor);
	bh_auto(bh_freep) char *copy = bh_strdup(options);

	mount->type = bh_strdup(type);
	mount->source = bh_strdup(source);
	mount->destination = bh_strdup(destination);
	for (char *rest = copy; rest;)
		bh_strings_add(&mount->options, &mount->n_options, strsep(&rest, ","));
	return mount;
}

void oci_add_mount(Oci__Spec *spec, Oci__Mount *mount)
{
	spec->mounts = bh_realloc(spec->mounts, spec->n_mounts + 1, sizeof(Oci__Mount *));
	spec->mounts[spec->n_mounts++] = mount;
}

void oci_sort_mounts(Oci__Spec *spec)
{
	Oci__Mount **mounts = spec->mounts;

	for (size_t i = 1; i < spec->n_mounts; i++) {
		Oci__Mount *moved = mounts[i];
		size_t at = i;

		for (; at > 0 && strlen(mounts[at - 1]->destination) > strlen(moved->destination);
		     at--)
			mounts[at] = mounts[at - 1];
		mounts[at] = moved;
	}
}

void oci_put_variable(char ***environment, size_t *count, const char *entry)
{
	size_t name_size = strcspn(entry, "=") + 1, kept = 0;

	for (size_t i = 0; i < *count; i++) {
		if (strncmp((*environment)[i], entry, name_size) == 0)
			free((*environment)[i]);
		else
			(*environment)[kept++] = (*environment)[i];
	}
	*count = kept;
	bh_strings_add(environment, count, entry);
}

void oci_set_variable(Oci__Process *process, const char *name, const char *value)
{
	bh_auto(bh_freep) char *entry = bh_format("%s=%s", name, value);

	oci_put_variable(&process->env, &process->n_env, entry);
}
