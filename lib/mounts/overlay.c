/* The syntax is that of the kernel's Documentation/filesystems/overlayfs.rst. */
#include "mounts/overlay.h"

#include "base/alloc.h"

static const struct key {
	const char *prefix;
	enum overlay_role role;
	bool is_list, has_escapes;
} keys[] = {
	{ "lowerdir=", OVERLAY_LOWER, .is_list = true, .has_escapes = true },
	{ "lowerdir+=", OVERLAY_LOWER },
	{ "datadir+=", OVERLAY_LOWER },
	{ "upperdir=", OVERLAY_UPPER, .has_escapes = true },
	{ "workdir=", OVERLAY_WORK, .has_escapes = true },
};

/* Works as strsep does, but passes over a separator that follows a backslash. */
static char *split(char **rest, char separator)
{
	char *start = *rest, *end = start;

	while (*end && *end != separator)
		end += end[0] == '\\' && end[1] ? 2 : 1;
	*rest = *end ? end + 1 : NULL;
	*end = '\0';
	return start;
}

static void unescape(char *text)
{
	char *out = text;

	for (; *text; text++) {
		if (*text == '\\' && !*++text)
			break;
		*out++ = *text;
	}
	*out = '\0';
}

static const struct key *find_key(const char *option)
{
	for (size_t i = 0; i < bh_countof(keys); i++)
		if (bh_skip_prefix(option, keys[i].prefix))
			return &keys[i];
	return NULL;
}

static int rewrite_option(char *option, overlay_visitor *visit, void *context, struct bh_buf *out,
			  struct bh_err *err)
{
	const struct key *key = find_key(option);

	/* Security modules split the options first, and to them an escaped comma starts another. */
	if (!key && strchr(option, '\\'))
		return bh_refuse(err, EINVAL, "the option %s may not hold a backslash", option);
	bh_buf_printf(out, "%s", key ? key->prefix : option);
	for (char *rest = key ? option + strlen(key->prefix) : NULL; rest;) {
		char *path = split(&rest, key->is_list ? ':' : '\0');

		if (key->has_escapes)
			unescape(path);
		/* It is empty within the "::" that precedes a layer of data. */
		if (*path && visit(context, path, key->role, out, err) < 0)
			return bh_err_result(err);
		if (rest)
			bh_buf_append(out, ":", 1);
	}
	return 0;
}

int overlay_rewrite(const char *options, overlay_visitor *visit, void *context, struct bh_buf *out,
		    struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(options);

	for (char *rest = copy; rest;) {
		if (rewrite_option(split(&rest, ','), visit, context, out, err) < 0)
			return bh_err_result(err);
		if (rest)
			bh_buf_append(out, ",", 1);
	}
	return 0;
}
