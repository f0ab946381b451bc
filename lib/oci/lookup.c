/* The lookups of spec.h. They stand apart so that the agent need not link the JSON decoder. */
#include "oci/spec.h"

#include <limits.h>

Oci__Namespace *oci_find_namespace(const Oci__Spec *spec, const char *type)
{
	for (size_t i = 0; spec->linux_ && i < spec->linux_->n_namespaces; i++)
		if (bh_streq(spec->linux_->namespaces[i]->type, type))
			return spec->linux_->namespaces[i];
	return NULL;
}

const char *oci_annotation(const Oci__Spec *spec, const char *key)
{
	for (size_t i = 0; i < spec->n_annotations; i++)
		if (bh_streq(spec->annotations[i]->key, key))
			return spec->annotations[i]->value;
	return NULL;
}

int oci_check_id(const char *id, struct bh_err *err)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-.";

	if (!id || !*id)
		return bh_refuse(err, EINVAL, "container id cannot be empty");
	if (id[strspn(id, allowed)] || bh_streq(id, ".") || bh_streq(id, ".."))
		return bh_refuse(err, EINVAL,
				 "invalid container ID format: use letters, digits and _+-.");
	if (strlen(id) > NAME_MAX)
		return bh_refuse(err, EINVAL, "invalid container ID format: longer than %d bytes",
				 NAME_MAX);
	return 0;
}
