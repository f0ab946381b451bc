#include <fcntl.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "commands.h"
#include "oci/documents.h"

struct spec_args {
	const char *bundle;
	bool rootless;
};

static int spec_run(const struct cli_call *call, struct bh_err *err)
{
	const struct spec_args *args = call->args;
	bh_auto(bh_freep) char *path =
		bh_format("%s/config.json", args->bundle && *args->bundle ? args->bundle : ".");
	bh_auto(bh_freep) char *json = oci_example_json(args->rootless);
	bh_auto(bh_closep) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	int result;

	if (fd < 0 && errno == EEXIST)
		return bh_refuse(err, EEXIST, "File config.json exists. Remove it first");
	if (fd < 0)
		return bh_fail(err, errno, "create %s", path);
	result = bh_write_all(fd, json, strlen(json));
	if (result < 0) {
		unlink(path);
		return bh_fail(err, -result, "write %s", path);
	}
	return 0;
}

static const struct cli_option spec_options[] = {
	CLI_STRING("bundle", 'b', struct spec_args, bundle, "DIR",
		   "the bundle (default: the current directory)"),
	CLI_FLAG("rootless", 0, struct spec_args, rootless, "for a user other than root"),
	CLI_END,
};

const struct cli_command cmd_spec = {
	.name = "spec",
	.summary = "write a config.json to start from",
	.options = spec_options,
	.args_size = sizeof(struct spec_args),
	.run = spec_run,
};
