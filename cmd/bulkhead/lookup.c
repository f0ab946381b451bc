#include "lookup.h"

#include <glob.h>
#include <libgen.h>

#include "base/alloc.h"

/*
 * Docker's roots for a runtime with a path and for a shim, with root and without. Podman uses ours.
 */
static const char *const docker_roots[] = {
	"docker/runtime-*/moby",
	"containerd/io.containerd.runtime.v2.task/moby/*/bulkhead",
	"docker/containerd/daemon/io.containerd.runtime.v2.task/moby/*/bulkhead",
};

static void add_matches(glob_t *found, const char *root, const char *prefix)
{
	bh_auto(bh_freep) char *pattern = bh_format("%s/%s*/" STATE_RECORD_NAME, root, prefix);

	glob(pattern, found->gl_pathv ? GLOB_APPEND : 0, NULL, found);
}

int lookup_container(const struct globals *globals, const char *id, struct state **out,
		     struct bh_err *err)
{
	const char *run = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");
	bh_auto(globfree) glob_t found = { 0 };
	int result = state_load(globals->root, id, out, err);
	char *folder, *name;

	if (result != -ENOENT || globals->has_root)
		return result;
	add_matches(&found, globals->root, id);
	for (size_t i = 0; run && i < bh_countof(docker_roots); i++) {
		bh_auto(bh_freep) char *root = bh_format("%s/%s", run, docker_roots[i]);

		add_matches(&found, root, id);
	}
	if (found.gl_pathc > 1)
		return bh_refuse(err, EINVAL,
				 "the ids of %zu containers begin with %s: give more of it",
				 found.gl_pathc, id);
	if (found.gl_pathc == 0)
		return result;
	folder = dirname(found.gl_pathv[0]);
	name = strrchr(folder, '/');
	*name++ = '\0';
	return state_load(folder, name, out, err);
}
