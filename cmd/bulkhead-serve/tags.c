#include "tags.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "builds.h"
#include "snapshots.h"
#include "table.h"

#define TAGS_MAX 64 /* in one request */
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define NAME_LENGTH_MAX (SNAPSHOT_ID_MAX - sizeof(SERVE_DEFAULT_TAG))

int tags_check_name(const char *name, struct bh_err *err)
{
	if (strlen(name) > NAME_LENGTH_MAX || name[strspn(name, WORD_CHARACTERS "/")] ||
	    store_check_name(STORE_IMAGE, name, err) < 0)
		return bh_refuse(
			err, EINVAL,
			"\"%.200s\" is not a template's name: use up to %zu letters, digits and \"_.-/\", and start with a letter or digit",
			name, NAME_LENGTH_MAX);
	if (bh_streq(name, "tags") || bh_streq(name, "aliases"))
		return bh_refuse(err, EINVAL, "/templates/%s is a route: choose another name",
				 name);
	return 0;
}

int tags_add(const char *name, const char *given, char ***tags, size_t *count, struct bh_err *err)
{
	const char *rest = bh_skip_prefix(given, name);
	const char *tag = rest && *rest == ':' ? rest + 1 : given;

	if (!*tag || tag[strspn(tag, WORD_CHARACTERS)] ||
	    strlen(name) + strlen(":") + strlen(tag) > SNAPSHOT_ID_MAX)
		return bh_refuse(
			err, EINVAL,
			"\"%.200s\" is not a tag: use letters, digits and \"_.-\", and at most %d with the name",
			given, SNAPSHOT_ID_MAX);
	for (size_t i = 0; i < *count; i++)
		if (bh_streq((*tags)[i], tag))
			return 0;
	if (*count == TAGS_MAX)
		return bh_refuse(err, EINVAL, "a request may have at most %d tags", TAGS_MAX);
	bh_strings_add(tags, count, tag);
	return 0;
}

char *tags_image(const char *owner, const char *name, const char *tag)
{
	bh_auto(bh_freep) char *id = bh_format("%s:%s", name, tag);

	return snapshots_image(owner, id);
}

static const char *tag_of(const char *image)
{
	return strchr(image, ':') + 1;
}

int tags_check_room(const char *owner, const char *name, char *const *tags, size_t count,
		    struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names images = { 0 };
	size_t more = count;

	if (snapshots_named(owner, name, &images, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < images.count; i++)
		for (size_t k = 0; k < count; k++)
			more -= more > 0 && bh_streq(tag_of(images.names[i]), tags[k]);
	return more > 0 ? table_check_saved_room(owner, more, err) : 0;
}

static int link_files(const struct store_entry *image, struct store_entry *draft,
		      struct bh_err *err)
{
	const Store__Memory *memory = image->record->memory;
	const Store__Disk *disk = image->record->disk;

	return store_link(image, draft, disk->layers, disk->n_layers, err)
		       ?: memory ? store_link(image, draft, memory->files, memory->n_files, err)
				 : 0;
}

int tags_point(const char *owner, const char *name, char *const *tags, size_t count,
	       const struct store_entry *image, struct bh_err *err)
{
	for (size_t i = 0; i < count; i++) {
		bh_auto(bh_freep) char *copy = tags_image(owner, name, tags[i]);
		bh_auto(store_entry_freep) struct store_entry *draft = NULL;

		if (store_draft(broker.host.store, STORE_IMAGE, copy, &draft, err) < 0 ||
		    link_files(image, draft, err) < 0)
			return broker_fault(err);
		bh_message_free(draft->record);
		draft->record = bh_message_copy(image->record);
		draft->record->created_ns = bh_clock_ns(CLOCK_REALTIME);
		if (store_commit(draft, true, err) < 0)
			return broker_fault(err);
	}
	return 0;
}

/* A snapshot had no build, and is known by its saved files. */
static char *build_id_of(const Store__Record *record)
{
	bh_auto(bh_buf_free) struct bh_buf files = { 0 };
	bh_auto(bh_freep) char *digest = NULL;

	if (record->built)
		return bh_strdup(record->built->build_id);
	bh_message_pack(record->disk, &files);
	digest = keys_digest(files.data, files.size);
	return builds_spell_id(digest);
}

static void add_to_reply(Serve__Tags *reply, const char *name, const Store__Record *record)
{
	Serve__Tag *tag = bh_message_new(&serve__tag__descriptor);

	tag->name = bh_strdup(name);
	tag->build_id = build_id_of(record);
	tag->created_ns = record->created_ns;
	reply->tags = bh_realloc(reply->tags, reply->n_tags + 1, sizeof(void *));
	reply->tags[reply->n_tags++] = tag;
}

static int refuse_missing(const char *id, struct bh_err *err)
{
	return bh_refuse(err, ENOENT, "this key has no template \"%.255s\"", id);
}

/* It is a draft, so that no tag is locked while another is replaced. */
static int copy_target(const char *owner, const char *id, struct store_entry **out,
		       struct bh_err *err)
{
	bh_auto(bh_freep) char *name = snapshots_image(owner, id);
	bh_auto(store_entry_freep) struct store_entry *image = NULL;
	const struct store *store = broker.host.store;
	int result =
		name ? store_get(store, STORE_IMAGE, name, STORE_SHARED, &image, err) : -ENOENT;

	if (result == -ENOENT)
		return refuse_missing(id, err);
	if (result < 0 || store_draft(store, STORE_IMAGE, name, out, err) < 0 ||
	    link_files(image, *out, err) < 0)
		return broker_fault(err);
	bh_message_free((*out)->record);
	(*out)->record = bh_take(&image->record);
	return 0;
}

static int read_tags(const struct request *request, struct store_names *out, struct bh_err *err)
{
	const char *name = request->call->id ?: "";
	const Serve__Body *body = request->body;

	if (tags_check_name(name, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < body->n_tags; i++)
		if (tags_add(name, body->tags[i], &out->names, &out->count, err) < 0)
			return bh_err_result(err);
	return out->count > 0 ? 0 : bh_refuse(err, EINVAL, "tags is empty");
}

int tags_assign(struct request *request, struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names tags = { 0 };
	bh_auto(store_entry_freep) struct store_entry *image = NULL;
	const char *owner = request->owner, *name = request->call->id;

	if (read_tags(request, &tags, err) < 0 ||
	    copy_target(owner, request->body->target ?: name, &image, err) < 0 ||
	    tags_check_room(owner, name, tags.names, tags.count, err) < 0 ||
	    tags_point(owner, name, tags.names, tags.count, image, err) < 0)
		return bh_err_result(err);
	request->reply = bh_message_new(&serve__tags__descriptor);
	for (size_t i = 0; i < tags.count; i++)
		add_to_reply(request->reply, tags.names[i], image->record);
	return 0;
}

static int list_images(const struct request *request, struct store_names *out, struct bh_err *err)
{
	const char *name = request->call->id ?: "";

	if (snapshots_named(request->owner, name, out, err) < 0)
		return bh_err_result(err);
	return out->count > 0 ? 0 : refuse_missing(name, err);
}

int tags_remove(struct request *request, struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names tags = { 0 }, all = { 0 }, images = { 0 };

	if (read_tags(request, &tags, err) < 0 || list_images(request, &all, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < tags.count; i++) {
		bh_auto(bh_freep) char *image =
			tags_image(request->owner, request->call->id, tags.names[i]);

		bh_strings_add(&images.names, &images.count, image);
	}
	return snapshots_remove_all(&images, err) < 0 ? bh_err_result(err) : 0;
}

int tags_list(struct request *request, struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names images = { 0 };

	if (list_images(request, &images, err) < 0)
		return bh_err_result(err);
	request->reply = bh_message_new(&serve__tags__descriptor);
	for (size_t i = 0; i < images.count; i++) {
		bh_auto(store_entry_freep) struct store_entry *image = NULL;

		if (store_get(broker.host.store, STORE_IMAGE, images.names[i], STORE_UNLOCKED,
			      &image, err) == 0)
			add_to_reply(request->reply, tag_of(image->name), image->record);
		else if (err->code != ENOENT)
			return broker_fault(err);
	}
	return 0;
}
