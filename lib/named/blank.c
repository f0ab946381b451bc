#include "named/blank.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "image/unpacker.h"

static int make_blank(const struct store *store, const char *libexec_dir, const char *name,
		      struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *draft = NULL;
	bh_auto(bh_freep) char *layer = store_new_file_name("disk");
	bh_auto(bh_closep) int fd = -1;
	struct stat made;

	if (store_draft(store, STORE_BLANK, name, &draft, err) < 0)
		return bh_err_result(err);
	fd = store_open_file(draft, layer, O_RDWR | O_CREAT | O_EXCL, err);
	if (fd < 0 || unpacker_format(libexec_dir, name, fd, err) < 0)
		return bh_err_result(err);
	if (fstat(fd, &made) < 0)
		return bh_fail(err, errno, "stat it");
	bh_strings_add(&draft->record->disk->layers, &draft->record->disk->n_layers, layer);
	draft->record->disk->has_size_bytes = true;
	draft->record->disk->size_bytes = made.st_size;
	return store_commit(draft, false, err);
}

int named_get_blank(const struct store *store, const char *libexec_dir, bool full_size,
		    struct store_entry **out, struct bh_err *err)
{
	const char *name = full_size ? UNPACKER_BLANK_FULL : UNPACKER_BLANK_SMALL;
	int result = store_get(store, STORE_BLANK, name, STORE_SHARED, out, err);

	if (result != -ENOENT)
		return result;
	if (make_blank(store, libexec_dir, name, err) < 0 && err->code != EEXIST)
		return bh_wrap(err, "make an empty disk in %s", store->path);
	return store_get(store, STORE_BLANK, name, STORE_SHARED, out, err);
}
