/* bulkhead-unpack: makes a file system of an image that skopeo fetched, from inside a jail. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "digest.h"
#include "ext4.h"
#include "jail/jail.h"
#include "json/json.h"
#include "manifest.h"
#include "protocol/unpacker.h"
#include "unpack.h"

#define MANIFEST_FILE "manifest.json"
#define MEMORY_MAX (4 * BH_GIB)
#define CPU_MAX_S 3600

/* The files of the image, which are opened before the jail hides them. */
static struct {
	char *name;
	int fd;
} files[MANIFEST_LAYERS_MAX + 64];
static size_t file_count;

static const struct jail_syscall unpack_syscalls[] = {
	JAIL_ALLOW(fstat),	   JAIL_ALLOW(fstatfs),
	JAIL_ALLOW(ftruncate),	   JAIL_ALLOW(getegid),
	JAIL_ALLOW(geteuid),	   JAIL_ALLOW(getgid),
	JAIL_ALLOW(gettimeofday),  JAIL_ALLOW(getuid),
	JAIL_ALLOW(newfstatat),	   JAIL_ALLOW(pread64),
	JAIL_ALLOW(pwrite64),	   JAIL_ALLOW(read),
	JAIL_ALLOW(time),	   JAIL_FAIL(openat, ENOENT), /* iconv looks for its modules */
	JAIL_FAIL(prctl, EPERM), /* libext2fs asks whether it may read the environment */
	JAIL_FAIL(sysinfo, EPERM), JAIL_END,
};

static int open_files(struct bh_err *err)
{
	bh_auto(bh_close_dirp) DIR *dir = fdopendir(UNPACKER_FD_IMAGE);

	if (!dir)
		return bh_fail(err, errno, "open the image");
	for (struct dirent *found; (found = bh_next_entry(dir)); file_count++) {
		if (file_count == bh_countof(files))
			return bh_refuse(err, E2BIG, "it has more than %d layers",
					 MANIFEST_LAYERS_MAX);
		files[file_count].name = bh_strdup(found->d_name);
		files[file_count].fd =
			openat(dirfd(dir), found->d_name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
		if (files[file_count].fd < 0)
			return bh_fail(err, errno, "open %s", found->d_name);
	}
	return 0;
}

/* Returns a descriptor, which stays open. A blob's file is named by the digits of its digest. */
static int find_file(const char *name, struct bh_err *err)
{
	for (size_t i = 0; i < file_count; i++)
		if (bh_streq(files[i].name, bh_skip_prefix(name, DIGEST_PREFIX) ?: name))
			return files[i].fd;
	return bh_refuse(err, ENOENT, "the image lacks %s", name);
}

static int enter_jail(struct bh_err *err)
{
	int namespaces = (JAIL_NAMESPACES & ~CLONE_NEWPID) | (geteuid() ? CLONE_NEWUSER : 0);

	EVP_MD_CTX_free(digest_new());
#ifndef __SANITIZE_ADDRESS__
	setrlimit(RLIMIT_AS, &(struct rlimit){ MEMORY_MAX, MEMORY_MAX });
#endif
	setrlimit(RLIMIT_CPU, &(struct rlimit){ CPU_MAX_S, CPU_MAX_S });
	if (unshare(namespaces) < 0)
		return bh_fail(err, errno, "make the namespaces of the unpacker's jail");
	if (jail_enter_root(NULL, 0, NULL, err) < 0 || jail_become_nobody(err) < 0)
		return bh_err_result(err);
	prctl(PR_SET_DUMPABLE, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return jail_allow_only(JAIL_LISTS(jail_basic_syscalls, unpack_syscalls), err);
}

static void send_report(const Unpacker__Report *report)
{
	bh_auto(bh_freep) char *text = json_encode(report, 0);
	bh_auto(bh_freep) char *line = bh_format("%s\n", text);

	if (bh_write_all(UNPACKER_FD_REPORTS, line, strlen(line)) < 0)
		_exit(1);
}

static void report_progress(unsigned percent)
{
	Unpacker__Report report = UNPACKER__REPORT__INIT;

	report.has_percent = true;
	report.percent = percent;
	send_report(&report);
}

static int read_document(const char *name, struct bh_buf *out, struct bh_err *err)
{
	int fd = find_file(name, err);

	return fd < 0 ? fd : bh_read_fd(fd, MANIFEST_SIZE_MAX, out, err);
}

static int read_config(const Manifest__Manifest *manifest, Manifest__Config **out,
		       struct bh_err *err)
{
	bh_auto(EVP_MD_CTX_freep) EVP_MD_CTX *digest = digest_new();
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (read_document(manifest->config->digest, &text, err) < 0)
		return bh_err_result(err);
	EVP_DigestUpdate(digest, text.data, text.size);
	if (!digest_matches(digest, manifest->config->digest))
		return bh_refuse(err, EBADMSG, "it does not have the digest %s",
				 manifest->config->digest);
	return manifest_parse_config(&text, manifest->n_layers, out, err);
}

static int unpack_layers(const Manifest__Manifest *manifest, const Manifest__Config *config,
			 struct bh_err *err)
{
	struct unpack_layer layers[MANIFEST_LAYERS_MAX];

	for (size_t i = 0; i < manifest->n_layers; i++) {
		layers[i] = (struct unpack_layer){ find_file(manifest->layers[i]->digest, err),
						   config->rootfs->diff_ids[i] };
		if (layers[i].fd < 0)
			return layers[i].fd;
	}
	return unpack(&(struct unpack_job){ layers, manifest->n_layers, UNPACKER_FD_OUTPUT,
					    IMAGE_BYTES_MAX, IMAGE_FILES_MAX, report_progress },
		      err);
}

static int unpack_image(struct bh_err *err)
{
	bh_auto(bh_message_freep) Manifest__Manifest *manifest = NULL;
	bh_auto(bh_message_freep) Manifest__Config *config = NULL;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	Unpacker__Report report = UNPACKER__REPORT__INIT;

	if (read_document(MANIFEST_FILE, &text, err) < 0 ||
	    manifest_parse(&text, &manifest, err) < 0)
		return bh_wrap(err, "its manifest");
	if (read_config(manifest, &config, err) < 0)
		return bh_wrap(err, "its configuration");
	if (unpack_layers(manifest, config, err) < 0)
		return bh_err_result(err);
	report.digest = manifest->config->digest;
	report.defaults = config->config;
	send_report(&report);
	return 0;
}

static int format(const char *size, struct bh_err *err)
{
	struct unpack_job job = { NULL, 0, UNPACKER_FD_OUTPUT, IMAGE_BYTES_MAX, IMAGE_FILES_MAX };
	Unpacker__Report report = UNPACKER__REPORT__INIT;

	if (bh_streq(size, UNPACKER_BLANK_FULL))
		job.least_blocks = ext4_blocks_within(UNPACKER_BLANK_FULL_BYTES);
	if (enter_jail(err) < 0 || unpack(&job, err) < 0)
		return bh_err_result(err);
	report.digest = "";
	send_report(&report);
	return 0;
}

int main(int argc, char **argv)
{
	Unpacker__Report report = UNPACKER__REPORT__INIT;
	struct bh_err err;

	if (argc < 2 || !bh_streq(argv[1], UNPACKER_ARGUMENT)) {
		fputs(UNPACKER_PROGRAM " is started by bulkhead, not by hand\n", stderr);
		return 1;
	}
	/* What runs at exit has no place in the jail. */
	if ((argv[2] ? format(argv[2], &err) : open_files(&err) ?: enter_jail(&err) ?: unpack_image(&err)) == 0)
		_exit(0);
	report.error = err.text;
	send_report(&report);
	_exit(1);
}
