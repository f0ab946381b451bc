#include "oci/sysctl.h"

#include "base/alloc.h"

char *oci_sysctl_path(const char *key)
{
	char *path = bh_strdup(key);

	if (key[strcspn(key, "./")] == '/')
		return path;
	for (char *next = path; (next = strpbrk(next, "./")); next++)
		*next = *next == '.' ? '/' : '.';
	return path;
}

const char *oci_sysctl_value(const Oci__Linux *config, const char *path)
{
	const char *value = NULL;

	for (size_t i = 0; i < config->n_sysctl; i++) {
		bh_auto(bh_freep) char *found = oci_sysctl_path(config->sysctl[i]->key);

		if (bh_streq(found, path))
			value = config->sysctl[i]->value;
	}
	return value;
}

const char *oci_sysctl_interface(const char *path)
{
	static const char *const folders[] = { "net/ipv4/conf/", "net/ipv4/neigh/",
					       "net/ipv6/conf/", "net/ipv6/neigh/" };
	const char *rest = NULL;

	for (size_t i = 0; !rest && i < bh_countof(folders); i++)
		rest = bh_skip_prefix(path, folders[i]);
	return !rest || bh_skip_prefix(rest, "all/") || bh_skip_prefix(rest, "default/") ? NULL
											 : rest;
}
