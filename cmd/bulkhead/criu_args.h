/* What checkpoint and restore share: runc's options for criu. */
#pragma once

#include "cli.h"
#include "protocol/checkpoint.pb-c.h"

struct criu_args {
	const char *image_path, *work_path;
	bool tcp_established, file_locks, shell_job, ext_unix_sk;
	bool tcp_close; /* only restore has the option */
	const char *manage_cgroups_mode;
	struct cli_list empty_ns;

	/* Accepted so that they can be refused by name. */
	bool auto_dedup, lazy_pages, link_remap, tcp_skip_in_flight;
	const char *page_server, *status_fd, *lsm_profile, *lsm_mount_context;
};

/* For the option table of a command whose arguments hold a struct criu_args named criu. */
/* clang-format off */
#define CRIU_OPTIONS(type) \
	CLI_STRING("image-path", 0, type, criu.image_path, "DIR", \
		   "the checkpoint's folder (default: ./checkpoint)"), \
	CLI_STRING("work-path", 0, type, criu.work_path, "DIR", "write criu's log here"), \
	CLI_FLAG("tcp-established", 0, type, criu.tcp_established, "include open TCP connections"), \
	CLI_FLAG("file-locks", 0, type, criu.file_locks, "include file locks"), \
	CLI_FLAG("shell-job", 0, type, criu.shell_job, "allow a shell's job"), \
	CLI_FLAG("ext-unix-sk", 0, type, criu.ext_unix_sk, \
		 "allow unix sockets that lead out of the container"), \
	CLI_STRING("manage-cgroups-mode", 0, type, criu.manage_cgroups_mode, "MODE", \
		   "must be soft: limits come from config.json"), \
	CLI_LIST("empty-ns", 0, type, criu.empty_ns, "TYPE", \
		 "must be network, which is never part of a checkpoint"), \
	CLI_FLAG("auto-dedup", 0, type, criu.auto_dedup, NULL), \
	CLI_FLAG("lazy-pages", 0, type, criu.lazy_pages, NULL), \
	CLI_FLAG("link-remap", 0, type, criu.link_remap, NULL), \
	CLI_FLAG("tcp-skip-in-flight", 0, type, criu.tcp_skip_in_flight, NULL), \
	CLI_STRING("page-server", 0, type, criu.page_server, "ADDRESS", NULL), \
	CLI_STRING("status-fd", 0, type, criu.status_fd, "FD", NULL), \
	CLI_STRING("lsm-profile", 0, type, criu.lsm_profile, "PROFILE", NULL), \
	CLI_STRING("lsm-mount-context", 0, type, criu.lsm_mount_context, "CONTEXT", NULL)
/* clang-format on */

/* The caller frees *out with bh_message_free. */
int criu_args_read(const struct criu_args *args, Checkpoint__Options **out, struct bh_err *err);
