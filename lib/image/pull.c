#include "image/pull.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/message.h"
#include "image/skopeo.h"
#include "image/unpacker.h"

#define FETCHED                                                                           \
	"fetched" /* in the draft, until the commit removes what the record does not name \
		   */

/* An image can be pulled again, but a snapshot is somebody's work. */
static int check_replaceable(const struct store *store, const char *name, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *old = NULL;

	if (store_get(store, STORE_IMAGE, name, STORE_UNLOCKED, &old, err) < 0)
		return err->code == ENOENT ? 0 : bh_err_result(err);
	if (old->record->sandbox || old->record->memory)
		return bh_refuse(err, EEXIST, "\"%s\" is a snapshot: remove it, or use --name",
				 name);
	return 0;
}

static int fetch(const struct store_entry *draft, const struct image_pull *pull, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = bh_format("%s/%s", draft->store->path, draft->draft);
	bh_auto(bh_freep) char *fetched = bh_format("%s/" FETCHED, folder);

	if (skopeo_fetch(pull, fetched, folder, err) < 0)
		return bh_err_result(err);
	return store_open_file(draft, FETCHED, O_RDONLY | O_DIRECTORY, err);
}

static int unpack(struct store_entry *draft, const struct image_pull *pull, int fetched_fd,
		  struct bh_err *err)
{
	bh_auto(bh_freep) char *layer = store_new_file_name("disk");
	bh_auto(bh_closep) int fd = store_open_file(draft, layer, O_RDWR | O_CREAT | O_EXCL, err);
	bh_auto(bh_message_freep) Unpacker__Report *report = NULL;
	Store__Record *record = draft->record;
	struct stat made;

	if (fd < 0 ||
	    unpacker_run(pull->libexec_dir, fetched_fd, fd, pull->progress_fd, &report, err) < 0)
		return bh_err_result(err);
	if (fstat(fd, &made) < 0)
		return bh_fail(err, errno, "stat the image's file system");
	bh_strings_add(&record->disk->layers, &record->disk->n_layers, layer);
	record->disk->has_size_bytes = true;
	record->disk->size_bytes = made.st_size;
	record->digest = bh_take(&report->digest);
	if (report->defaults) {
		bh_message_free(record->defaults);
		record->defaults = bh_take(&report->defaults);
	}
	return 0;
}

int image_pull(const struct store *store, const struct image_pull *pull, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *draft = NULL;
	bh_auto(bh_closep) int fetched_fd = -1;

	if (check_replaceable(store, pull->name, err) < 0 ||
	    store_draft(store, STORE_IMAGE, pull->name, &draft, err) < 0)
		return bh_err_result(err);
	draft->record->source = bh_strdup(pull->source);
	fetched_fd = fetch(draft, pull, err);
	if (fetched_fd < 0 || unpack(draft, pull, fetched_fd, err) < 0 ||
	    check_replaceable(store, pull->name, err) < 0)
		return bh_err_result(err);
	return store_commit(draft, true, err);
}
