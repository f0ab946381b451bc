#include "sandbox/journal.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/path.h"
#include "journal/format.h"
#include "vm/vm.h"

static void add_pair(struct bh_buf *paths, const char *share_path, const char *suffix,
		     const char *host_path)
{
	bh_buf_append(paths, share_path, strlen(share_path));
	bh_buf_append(paths, suffix, strlen(suffix) + 1);
	bh_buf_append(paths, host_path, strlen(host_path) + 1);
}

/* A recorded folder may show through several mounts: of itself, of a part, or of a parent. */
static void add_mount(struct bh_buf *paths, const char *share_path, const char *host_path,
		      const Root__Journal *journal)
{
	bool within = false;

	for (size_t i = 0; i < journal->n_roots; i++)
		within |= bh_path_within(host_path, journal->roots[i]);
	add_pair(paths, share_path, "", within ? host_path : "");
	for (size_t i = 0; !within && i < journal->n_roots; i++)
		if (bh_path_within(journal->roots[i], host_path))
			add_pair(paths, share_path,
				 journal->roots[i] + (host_path[1] ? strlen(host_path) : 0),
				 journal->roots[i]);
}

static int open_file(const Root__Journal *journal, const char *name, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", journal->folder, name);
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? bh_fail(err, errno, "open %s", path) : fd;
}

int sandbox_keep_journal(struct vm *vm, const struct tree *tree, const Root__Journal *journal,
			 struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1, contents_fd = -1;
	bh_auto(bh_buf_free) struct bh_buf paths = { 0 };

	if ((fd = open_file(journal, JOURNAL_FILE, err)) < 0 ||
	    (contents_fd = open_file(journal, JOURNAL_CONTENTS_FILE, err)) < 0)
		return bh_err_result(err);
	if (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &JOURNAL_LOCK)) < 0)
		return bh_fail(err, errno, "lock the journal in %s", journal->folder);
	for (size_t i = 0; i < tree->mount_count; i++) {
		const struct tree_mount *mount = &tree->mounts[i];

		if (mount->host_path && mount->message->share_path)
			add_mount(&paths, mount->message->share_path, mount->host_path, journal);
	}
	return vm_keep_journal(vm, fd, contents_fd, journal->limit_bytes, &paths, err);
}
