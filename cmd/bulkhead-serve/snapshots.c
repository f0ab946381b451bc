#include "snapshots.h"

#include "base/alloc.h"
#include "builds.h"
#include "capacity.h"
#include "named/snapshot.h"
#include "protocol/serve_page.h"
#include "table.h"
#include "templates.h"

#define PREFIX "served/"

char *snapshots_image(const char *owner, const char *id)
{
	struct bh_err ignored;

	if (!id || strlen(id) > SNAPSHOT_ID_MAX || store_check_name(STORE_IMAGE, id, &ignored) < 0)
		return NULL;
	return bh_format(PREFIX "%s/%s%s", owner, id, strchr(id, ':') ? "" : ":" SERVE_DEFAULT_TAG);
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

int snapshots_find_shared(const char *name, struct store_entry **out, struct bh_err *err)
{
	return name && bh_skip_prefix(name, PREFIX) ? false : find_image(name, out, err);
}

int snapshots_resolve(const char *owner, const char *id, struct store_entry **out,
		      struct bh_err *err)
{
	bh_auto(bh_freep) char *own = snapshots_image(owner, id);
	int found = find_image(own, out, err)
			    ?: snapshots_find_shared(id, out, err)
			    ?: find_image(templates_image(id), out, err);

	if (found != 0)
		return bh_min(found, 0);
	return bh_refuse(
		err, ENOENT,
		"the template \"%.255s\" was not found: build it, or ask the server's operator to pull it",
		id ?: "");
}

void snapshots_limit(const struct store_entry *image, Policy__Limits *limits)
{
	const Serve__Size *size = image->record->size;

	if (!size)
		return;
	limits->cpu_millis = bh_min(limits->cpu_millis, size->cpu_millis);
	limits->memory_mib = bh_min(limits->memory_mib, size->memory_mib);
}

static int list_prefixed(const char *prefix, struct store_names *out, struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names all = { 0 };

	if (store_list(broker.host.store, STORE_IMAGE, &all, err) < 0)
		return broker_fault(err);
	for (size_t i = 0; i < all.count; i++)
		if (bh_skip_prefix(all.names[i], prefix))
			bh_strings_add(&out->names, &out->count, all.names[i]);
	return 0;
}

int snapshots_of(const char *owner, struct store_names *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *prefix = bh_format(PREFIX "%s/", owner);

	return list_prefixed(prefix, out, err);
}

int snapshots_named(const char *owner, const char *name, struct store_names *out,
		    struct bh_err *err)
{
	bh_auto(bh_freep) char *prefix = bh_format(PREFIX "%s/%s:", owner, name);

	return list_prefixed(prefix, out, err);
}

/* A template exists if any of its tags does. */
int snapshots_find_template(struct request *request, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *image = NULL;
	bh_auto(store_names_free) struct store_names tagged = { 0 };
	const char *id = request->call->id ?: "";

	if (snapshots_named(request->owner, id, &tagged, err) < 0)
		return bh_err_result(err);
	return tagged.count > 0 ? 0 : snapshots_resolve(request->owner, id, &image, err);
}

static Serve__Size *size_of(const Policy__Limits *limits)
{
	Serve__Size *size = bh_message_new(&serve__size__descriptor);

	size->cpu_millis = limits->cpu_millis;
	size->memory_mib = limits->memory_mib;
	return size;
}

int snapshots_draft(const char *owner, const char *sandbox_id, const char *image, bool disk_only,
		    struct store_entry **out, struct bh_err *err)
{
	bh_auto(served_endp) struct served *served = NULL;
	bh_auto(store_entry_freep) struct store_entry *source = NULL, *draft = NULL;

	if (table_begin(owner, sandbox_id, &served, err) < 0 ||
	    served_open(served, STORE_UNLOCKED, &source, err) < 0 ||
	    capacity_check_host_save(disk_only ? 0 : served->memory_mib, err) < 0)
		return bh_err_result(err);
	if (store_draft(broker.host.store, STORE_IMAGE, image, &draft, err) < 0 ||
	    named_fill_snapshot(&broker.host, served->id, draft, disk_only, err) < 0)
		return broker_fault(err);
	draft->record->size = size_of(source->record->sandbox->policy->limits);
	*out = bh_take(&draft);
	return 0;
}

static Serve__SnapshotInfo *describe(const struct store_entry *image)
{
	Serve__SnapshotInfo *info = bh_message_new(&serve__snapshot_info__descriptor);

	info->id = bh_strdup(id_of(image->name));
	info->has_created_ns = true;
	info->created_ns = image->record->created_ns;
	return info;
}

/* As in E2B, a name that is taken passes to the new snapshot. */
int snapshots_take(struct request *request, struct bh_err *err)
{
	const Serve__Body *body = request->body;
	bh_auto(bh_freep) char *random = keys_new_id();
	bh_auto(bh_freep) char *image =
		snapshots_image(request->owner, body->name && *body->name ? body->name : random);
	bh_auto(store_entry_freep) struct store_entry *draft = NULL;

	if (!image)
		return bh_refuse(err, EINVAL,
				 "a snapshot's name has up to %d letters, digits and \"_.-:/\"",
				 SNAPSHOT_ID_MAX);
	if (table_check_saved(request->owner, err) < 0 ||
	    snapshots_draft(request->owner, request->call->id, image,
			    body->has_memory && !body->memory, &draft, err) < 0)
		return bh_err_result(err);
	if (store_commit(draft, true, err) < 0)
		return broker_fault(err);
	request->reply = describe(draft);
	request->created = bh_strdup(id_of(image));
	return 0;
}

int snapshots_remove_all(const struct store_names *images, struct bh_err *err)
{
	int count = 0;

	for (size_t i = 0; i < images->count; i++) {
		int result = store_remove(broker.host.store, STORE_IMAGE, images->names[i], err);

		if (result < 0 && result != -ENOENT)
			return broker_fault(err);
		count += result == 0;
	}
	return count;
}

/* A name with no tag takes all of its tags with it, and its builds that are under way. */
int snapshots_remove(struct request *request, struct bh_err *err)
{
	const char *id = request->call->id;
	bh_auto(bh_freep) char *image = snapshots_image(request->owner, id);
	bh_auto(store_names_free) struct store_names images = { 0 };
	int cancelled = image ? builds_cancel(request->owner, id) : 0, removed;

	if (image && strchr(id, ':'))
		bh_strings_add(&images.names, &images.count, image);
	else if (image && snapshots_named(request->owner, id, &images, err) < 0)
		return bh_err_result(err);
	removed = snapshots_remove_all(&images, err);
	if (removed == 0 && cancelled == 0)
		return bh_refuse(err, ENOENT, "this key has no template or snapshot \"%.255s\"",
				 id ?: "");
	return bh_min(removed, 0);
}

int snapshots_remove_replaced(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = snapshots_image(request->owner, request->call->id);
	bh_auto(store_entry_freep) struct store_entry *image = NULL;
	int result =
		name ? store_get(broker.host.store, STORE_IMAGE, name, STORE_EXCLUSIVE, &image, err)
		     : -ENOENT;

	if (result == 0 && image->record->created_ns <= request->query->until_ns)
		result = store_remove_locked(image, err);
	return result == 0 || result == -ENOENT ? 0 : broker_fault(err);
}

/* A name with no tag stands for all of its tags. */
static bool is_wanted(const Serve__Query *query, const struct store_entry *image)
{
	const char *rest = query->name ? bh_skip_prefix(id_of(image->name), query->name) : "";
	const char *source = bh_skip_prefix(image->record->source ?: "", "sandbox:");

	return !image->record->built && rest && (*rest == '\0' || *rest == ':') &&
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
				 describe(image));
	}
	return page_cut(&page, request->query, &reply->snapshots, &reply->n_snapshots,
			&reply->next_token, err);
}
