/* Stands in for programs_find, so that a test finds the programs of the plain build. */
#include "settings/programs.h"
#include "base/alloc.h"

__typeof__(programs_find) __wrap_programs_find;

int __wrap_programs_find(const char *name, char **out, struct bh_err *err)
{
	*out = bh_format("%s/cmd/%s/%s", getenv("PLAIN_BUILD"), name, name);
	return 0;
}
