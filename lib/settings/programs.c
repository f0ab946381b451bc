#include "settings/programs.h"

#include <libgen.h>
#include <limits.h>

#include "base/alloc.h"

int programs_find_prefix(char **out, struct bh_err *err)
{
	char program[PATH_MAX] = "";
	const char *folder;
	size_t size, libexec_size = strlen(PROGRAMS_LIBEXEC);

	if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
		return bh_fail(err, errno, "read /proc/self/exe");
	folder = dirname(program);
	size = strlen(folder);
	if (size >= libexec_size && bh_streq(folder + size - libexec_size, PROGRAMS_LIBEXEC))
		*out = bh_format("%.*s", (int)(size - libexec_size), folder);
	else
		*out = bh_strdup(dirname(program));
	return 0;
}

int programs_find(const char *name, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *prefix = NULL;

	if (programs_find_prefix(&prefix, err) < 0)
		return bh_err_result(err);
	*out = bh_format("%s" PROGRAMS_LIBEXEC "/%s", prefix, name);
	return 0;
}
