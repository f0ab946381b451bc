#include "criu_args.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"

static bool is_given(const char *value)
{
	return value && *value;
}

static int refuse_unsupported(const struct criu_args *args, struct bh_err *err)
{
	const struct {
		const char *name;
		bool given;
	} options[] = {
		{ "auto-dedup", args->auto_dedup },
		{ "lazy-pages", args->lazy_pages },
		{ "link-remap", args->link_remap },
		{ "tcp-skip-in-flight", args->tcp_skip_in_flight },
		{ "page-server", is_given(args->page_server) },
		{ "status-fd", is_given(args->status_fd) },
		{ "lsm-profile", is_given(args->lsm_profile) },
		{ "lsm-mount-context", is_given(args->lsm_mount_context) },
	};

	for (size_t i = 0; i < bh_countof(options); i++)
		if (options[i].given)
			return bh_refuse(err, ENOTSUP, "--%s is not supported", options[i].name);
	if (is_given(args->manage_cgroups_mode) && !bh_streq(args->manage_cgroups_mode, "soft"))
		return bh_refuse(err, ENOTSUP, "--manage-cgroups-mode %s is not supported",
				 args->manage_cgroups_mode);
	for (size_t i = 0; i < args->empty_ns.count; i++)
		if (!bh_streq(args->empty_ns.items[i], "network"))
			return bh_refuse(err, ENOTSUP, "--empty-ns %s is not supported",
					 args->empty_ns.items[i]);
	return 0;
}

/* The supervisor has a working directory of its own. */
static int make_absolute(const char *path, char **out, struct bh_err *err)
{
	*out = bh_absolute_path(path);
	return *out ? 0 : bh_fail(err, errno, "find the current directory");
}

int criu_args_read(const struct criu_args *args, Checkpoint__Options **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Checkpoint__Options *options =
		bh_message_new(&checkpoint__options__descriptor);
	Agent__CriuFeatures *features = options->features =
		bh_message_new(&agent__criu_features__descriptor);

	if (args->tcp_established && args->tcp_close)
		return bh_refuse(
			err, EINVAL,
			"--tcp-established restores connections and --tcp-close closes them: give only one");
	if (refuse_unsupported(args, err) < 0 ||
	    make_absolute(is_given(args->image_path) ? args->image_path : "checkpoint",
			  &options->image_path, err) < 0 ||
	    (is_given(args->work_path) &&
	     make_absolute(args->work_path, &options->work_path, err) < 0))
		return bh_err_result(err);
	features->has_tcp_established = features->tcp_established = args->tcp_established;
	features->has_tcp_close = features->tcp_close = args->tcp_close;
	features->has_file_locks = features->file_locks = args->file_locks;
	features->has_shell_job = features->shell_job = args->shell_job;
	features->has_ext_unix_sk = features->ext_unix_sk = args->ext_unix_sk;
	*out = bh_take(&options);
	return 0;
}
