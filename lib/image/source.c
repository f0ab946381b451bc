#include "image/source.h"

#include <arpa/inet.h>

#include "base/alloc.h"

#define REGISTRY "docker://"

/* From containers-transports(5). */
static const struct transport {
	const char *prefix;
	bool has_path; /* its details are PATH[:REFERENCE] */
} transports[] = {
	{ REGISTRY },
	{ "docker-daemon:" },
	{ "containers-storage:" },
	{ "docker-archive:", true },
	{ "oci:", true },
	{ "oci-archive:", true },
	{ "dir:", true },
};

static const struct transport *transport_of(const char *source)
{
	for (size_t i = 0; i < bh_countof(transports); i++)
		if (bh_skip_prefix(source, transports[i].prefix))
			return &transports[i];
	return NULL;
}

char *image_source_for_skopeo(const char *source)
{
	return bh_format("%s%s", transport_of(source) ? "" : REGISTRY, source);
}

/* A whole reference is the name. Otherwise the file gives one, with any tag. */
static char *name_from_path(const char *details)
{
	bh_auto(bh_freep) char *path = bh_strdup(details);
	char *reference = path + strcspn(path, ":"), *end = reference, *file;

	if (*reference)
		*reference++ = '\0';
	if (strpbrk(reference, ":/"))
		return bh_strdup(reference);
	while (end > path && end[-1] == '/')
		*--end = '\0';
	file = basename(path);
	end = strstr(file, ".tar") ?: end;
	return bh_format("%.*s%s%s", (int)(end - file), file, *reference ? ":" : "", reference);
}

char *image_source_name(const char *source)
{
	const struct transport *transport = transport_of(source);
	const char *details = source + (transport ? strlen(transport->prefix) : 0);

	return transport && transport->has_path ? name_from_path(details) : bh_strdup(details);
}

bool image_source_is_loopback(const char *source)
{
	bh_auto(bh_freep) char *whole = image_source_for_skopeo(source);
	char *host = bh_skip_prefix(whole, REGISTRY) ? whole + strlen(REGISTRY) : NULL;
	struct in_addr address;

	/* With no slash, it is a name on Docker Hub. */
	if (!host || !strchr(host, '/'))
		return false;
	if (bh_skip_prefix(host, "[::1]"))
		return true;
	host[strcspn(host, ":/")] = '\0';
	return bh_streq(host, "localhost") || (inet_pton(AF_INET, host, &address) == 1 &&
					       ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}
