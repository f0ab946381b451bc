/* Making a sandbox's entry from an image's. */
#include <fcntl.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/log.h"
#include "base/message.h"
#include "disk/stack.h"
#include "named/blank.h"
#include "named/snapshot.h"
#include "oci/edit.h"

/* A disk takes only the space that is written. */
#define DISK_DEFAULT_BYTES (16 * BH_GIB)
#define DISK_DEFAULT_FREE_BYTES (8 * BH_GIB)

int named_add_layer(struct store_entry *sandbox, uint64_t disk_bytes, struct bh_err *err)
{
	Store__Disk *disk = sandbox->record->disk;
	const struct disk_stack stack = { sandbox->fd, disk->layers, disk->n_layers };
	bh_auto(bh_freep) char *name = store_new_file_name("disk");
	bh_auto(bh_closep) int fd = store_open_file(sandbox, name, O_RDWR | O_CREAT | O_EXCL, err);

	if (fd < 0 || disk_stack_new_top(&stack, fd, disk_bytes, err) < 0)
		return bh_wrap(err, "make a layer of the disk");
	bh_strings_add(&disk->layers, &disk->n_layers, name);
	disk->has_size_bytes = true;
	disk->size_bytes = disk_bytes;
	return 0;
}

static int choose_disk_size(const struct store_entry *image, uint64_t asked_bytes, uint64_t *out,
			    struct bh_err *err)
{
	uint64_t least = image->record->disk->size_bytes;

	if (asked_bytes && asked_bytes < least && image->kind == STORE_BLANK)
		return bh_refuse(err, EINVAL, "--disk: it must have at least %" PRIu64 " MiB",
				 least / BH_MIB);
	if (asked_bytes && asked_bytes < least)
		return bh_refuse(err, EINVAL,
				 "the image \"%s\" needs a disk of at least %" PRIu64 " MiB",
				 image->name, least / BH_MIB);
	if (asked_bytes)
		*out = bh_round_up(asked_bytes, BH_MIB);
	else if (image->record->sandbox || image->kind == STORE_BLANK) /* it has its free space */
		*out = least;
	else
		*out = bh_max(DISK_DEFAULT_BYTES,
			      bh_round_up(least, BH_GIB) + DISK_DEFAULT_FREE_BYTES);
	return 0;
}

static int make_disk(struct store_entry *draft, const struct store_entry *image,
		     uint64_t asked_bytes, struct bh_err *err)
{
	const Store__Disk *base = image->record->disk;
	Store__Disk *disk = draft->record->disk;
	uint64_t bytes = 0;

	if (choose_disk_size(image, asked_bytes, &bytes, err) < 0 ||
	    store_link(image, draft, base->layers, base->n_layers, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < base->n_layers; i++)
		bh_strings_add(&disk->layers, &disk->n_layers, base->layers[i]);
	return named_add_layer(draft, bytes, err);
}

/* What an image says is hostile. This leaves only what a process can be started with. */
static void add_defaults(Store__Defaults *to, const Store__Defaults *from)
{
	const char *folder = from->working_dir;

	for (size_t i = 0; i < from->n_env; i++)
		if (from->env[i][0] != '=' && strchr(from->env[i], '='))
			oci_put_variable(&to->env, &to->n_env, from->env[i]);
	if (from->user && *from->user) {
		free(to->user);
		to->user = bh_strdup(from->user);
	}
	if (folder && *folder) {
		free(to->working_dir);
		to->working_dir = bh_format("%s%s", folder[0] == '/' ? "" : "/", folder);
	}
}

static int take_memory(struct store_entry *draft, const struct store_entry *image,
		       struct bh_err *err)
{
	const Store__Memory *memory = image->record->memory;
	Store__Record *record = draft->record;

	if (record->sandbox->n_mounts > 0 ||
	    record->disk->size_bytes != image->record->disk->size_bytes)
		return bh_refuse(
			err, ENOTSUP,
			"the image \"%s\" has running processes, which can be given neither a "
			"mount nor another size of disk: --disk-only leaves them out",
			image->name);
	store_set_memory(record, memory->files, memory->n_files);
	return store_link(image, draft, memory->files, memory->n_files, err);
}

static int get_base(const struct named_host *host, const struct named_config *config,
		    struct store_entry **out, struct bh_err *err)
{
	if (config->image)
		return store_get(host->store, STORE_IMAGE, config->image, STORE_SHARED, out, err);
	return named_get_blank(host->store, config->libexec_dir, config->disk_bytes == 0, out, err);
}

static int fill_draft(const struct named_host *host, const struct named_config *config,
		      struct store_entry *draft, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *image = NULL;
	Store__Record *record = draft->record;

	if (get_base(host, config, &image, err) < 0)
		return bh_err_result(err);
	record->source = bh_strdup(config->image ? image->name : NULL);
	record->digest = bh_strdup(image->record->digest);
	record->sandbox = bh_message_copy(config->sandbox);
	record->sandbox->installed_policy =
		record->sandbox->installed_policy ?: bh_strdup(host->policy);
	add_defaults(record->defaults, image->record->defaults);
	if (config->overrides)
		add_defaults(record->defaults, config->overrides);
	if (make_disk(draft, image, config->disk_bytes, err) < 0)
		return bh_err_result(err);
	return image->record->memory && !config->disk_only ? take_memory(draft, image, err) : 0;
}

static int check_text(const char *text, struct bh_err *err)
{
	for (const char *c = text; c && *c; c += bh_utf8_size(c)) {
		if (bh_utf8_size(c) == 0) {
			bh_err_set(err, EILSEQ, false,
				   "\"%s\" is not UTF-8, so the sandbox's record cannot keep it",
				   text);
			bh_defang(err->text);
			return bh_blame_caller(err);
		}
	}
	return 0;
}

/* A record is JSON, which would change other bytes. A later start would then get other paths. */
static int check_texts(const ProtobufCMessage *message, struct bh_err *err)
{
	for (unsigned i = 0; message && i < message->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
		void *const *values = (void *const *)((const char *)message + field->offset);
		size_t count = 1;

		if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
			continue;
		if (field->label == PROTOBUF_C_LABEL_REPEATED) {
			count = *(const size_t *)((const char *)message + field->quantifier_offset);
			values = *values;
		}
		for (size_t k = 0; k < count; k++)
			if ((field->type == PROTOBUF_C_TYPE_STRING
				     ? check_text(values[k], err)
				     : check_texts(values[k], err)) < 0)
				return bh_err_result(err);
	}
	return 0;
}

int named_check_texts(const Store__Record *record, struct bh_err *err)
{
	return check_texts(&record->base, err);
}

int named_draft(const struct named_host *host, const struct named_config *config,
		struct store_entry **out, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *draft = NULL;

	if (store_draft(host->store, STORE_SANDBOX, config->name, &draft, err) < 0 ||
	    fill_draft(host, config, draft, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&draft);
	return 0;
}

int named_commit_and_start(const struct named_host *host, struct store_entry *draft,
			   struct bh_err *err)
{
	bool has_memory = draft->record->memory;
	struct bh_err second;

	if (store_commit(draft, false, err) < 0)
		return bh_err_result(err);
	if (named_start_locked(host, draft, err) == 0)
		return 0;
	if (store_remove_locked(draft, &second) < 0)
		bh_warn("%s", second.text);
	if (has_memory)
		named_advise(err, "--disk-only starts it from the disk, without its processes");
	return bh_err_result(err);
}

int named_create(const struct named_host *host, const struct named_config *config,
		 struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;

	if (named_draft(host, config, &sandbox, err) < 0 ||
	    named_check_texts(sandbox->record, err) < 0)
		return bh_err_result(err);
	return named_commit_and_start(host, sandbox, err);
}
