#include "snapshots.h"

#include "base/alloc.h"
#include "named/snapshot.h"
#include "protocol/serve_page.h"
#include "table.h"
#include "templates.h"

#define PREFIX "served/"
#define DEFAULT_TAG "default"
#define ID_LENGTH_MAX 128

/* Returns NULL if no snapshot can have that id. */
static char *image_name(const char *owner, const char *id)
{
	struct bh_err ignored;

	if (!id || strlen(id) > ID_LENGTH_MAX || store_check_name(STORE_IMAGE, id, &ignored) < 0)
		return NULL;
	return bh_format(PREFIX "%s/%s%s", owner, id, strchr(id, ':') ? "" : ":" DEFAULT_TAG);
}

static const char *id_of(const char *image)
{
	return strchr(image + strlen(PREFIX), '/') + 1;
}

/* Returns whether there is such an image. name may be NULL. */
static int find_image(const char *name, struct store_entry **out, struct bh_err *err)
{
	int result;

	if (!name || store_check_name(STORE_IMAGE, name, err) < 0)
		return false;
	result = store_get(broker.host.store, STORE_IMAGE, name, STORE_UNLOCKED, out, err);
	return result == 0 || result == -ENOENT ? result == 0 : broker_fault(err);
}

int snapshots_resolve(const char *owner, const char *id, struct store_entry **out,
		      struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *shared = NULL;
	bh_auto(bh_freep) char *own = image_name(owner, id);
	int found = find_image(own, out, err);

	if (found != 0)
		return bh_min(found, 0);
	if (find_image(id, &shared, err) < 0)
		return bh_err_result(err);
	found = shared ? 0 : find_image(templates_image(id), out, err);
	if (found != 0)
		return bh_min(found, 0);
	if (!shared || bh_skip_prefix(shared->name, PREFIX))
		return bh_refuse(
			err, ENOENT,
			"the template \"%.255s\" was not found: the server's operator adds one with bulkhead image pull",
			id ?: "");
	*out = bh_take(&shared);
	return 0;
}

int snapshots_find_template(struct request *request, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *image = NULL;

	return snapshots_resolve(request->owner, request->call->id, &image, err);
}

int snapshots_of(const char *owner, struct store_names *out, struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names all = { 0 };
	bh_auto(bh_freep) char *prefix = bh_format(PREFIX "%s/", owner);

	if (store_list(broker.host.store, STORE_IMAGE, &all, err) < 0)
		return broker_fault(err);
	for (size_t i = 0; i < all.count; i++)
		if (bh_skip_prefix(all.names[i], prefix))
			bh_strings_add(&out->names, &out->count, all.names[i]);
	return 0;
}

static Serve__SnapshotInfo *describe(const char *image)
{
	Serve__SnapshotInfo *info = bh_message_new(&serve__snapshot_info__descriptor);

	info->id = bh_strdup(id_of(image));
	return info;
}

/* As in E2B, a name that is taken passes to the new snapshot. */
int snapshots_take(struct request *request, struct bh_err *err)
{
	const Serve__Body *body = request->body;
	bh_auto(bh_freep) char *random = keys_new_id();
	bh_auto(bh_freep) char *image =
		image_name(request->owner, body->name && *body->name ? body->name : random);
	bh_auto(served_endp) struct served *served = NULL;
	bh_auto(store_entry_freep) struct store_entry *source = NULL, *draft = NULL;

	if (!image)
		return bh_refuse(err, EINVAL,
				 "a snapshot's name has up to %d letters, digits and \"_.-:/\"",
				 ID_LENGTH_MAX);
	if (table_begin(request->owner, request->call->id, &served, err) < 0 ||
	    served_open(served, STORE_UNLOCKED, &source, err) < 0 ||
	    table_check_saved(request->owner, err) < 0)
		return bh_err_result(err);
	if (store_draft(broker.host.store, STORE_IMAGE, image, &draft, err) < 0 ||
	    named_fill_snapshot(&broker.host, served->id, draft, body->has_memory && !body->memory,
				err) < 0 ||
	    store_commit(draft, true, err) < 0)
		return broker_fault(err);
	request->reply = describe(image);
	request->created = bh_strdup(id_of(image));
	return 0;
}

int snapshots_remove(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *image = image_name(request->owner, request->call->id);
	int result = image ? store_remove(broker.host.store, STORE_IMAGE, image, err) : -ENOENT;

	if (result == -ENOENT)
		return bh_refuse(err, ENOENT, "this key has no snapshot \"%.255s\"",
				 request->call->id ?: "");
	return result < 0 ? broker_fault(err) : 0;
}

/* A name with no tag stands for all of its tags. */
static bool is_wanted(const Serve__Query *query, const struct store_entry *image)
{
	const char *rest = query->name ? bh_skip_prefix(id_of(image->name), query->name) : "";
	const char *source = bh_skip_prefix(image->record->source ?: "", "sandbox:");

	return rest && (*rest == '\0' || *rest == ':') &&
	       (!query->sandbox_id || bh_streq(query->sandbox_id, source));
}

int snapshots_list(struct request *request, struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names names = { 0 };
	bh_auto(page_free) struct page page = { 0 };
	Serve__Page *reply = request->reply = bh_message_new(&serve__page__descriptor);

	if (snapshots_of(request->owner, &names, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < names.count; i++) {
		bh_auto(store_entry_freep) struct store_entry *image = NULL;

		if (find_image(names.names[i], &image, err) > 0 && is_wanted(request->query, image))
			page_add(&page, image->record->created_ns, id_of(image->name),
				 describe(image->name));
	}
	return page_cut(&page, request->query, &reply->snapshots, &reply->n_snapshots,
			&reply->next_token, err);
}
