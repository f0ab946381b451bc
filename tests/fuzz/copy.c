/* What a guest sends for `sandbox cp`. Nothing may appear beside the destination. */
#include "fuzz.h"

#include <assert.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "copy/copy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_freep) char *folder =
		bh_format("%s/fuzz-copy.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	bh_auto(bh_closep) int stream_fd = memfd_create("stream", MFD_CLOEXEC);
	bh_auto(bh_freep) char *copy = bh_format("%s/copy", mkdtemp(folder));
	struct bh_err err;
	int result;

	bh_write_all(stream_fd, data, size);
	lseek(stream_fd, 0, SEEK_SET);
	copy_receive(stream_fd, &(struct copy_destination){ folder, "copy", 0, BH_MIB }, &err);
	if (bh_remove_tree(AT_FDCWD, copy, &err) < 0) /* without root, its modes can prevent that */
		return 0;
	result = rmdir(folder);
	assert(result == 0);
	return 0;
}
