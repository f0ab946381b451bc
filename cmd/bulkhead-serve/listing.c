/* What a key can learn about its sandboxes. */
#include "protocol/serve_page.h"
#include "spares.h"
#include "table.h"

int listing_get(struct request *request, struct bh_err *err)
{
	bh_auto(served_releasep) struct served *served = NULL;

	if (table_find(request->owner, request->call->id, &served, err) < 0)
		return bh_err_result(err);
	served_await_change(served);
	request->reply = served_describe(served);
	return request->reply ? 0 : table_refuse_missing(served->id, err);
}

static bool has_pair(const Serve__Tenancy *tenancy, const Oci__StringEntry *pair)
{
	for (size_t i = 0; i < tenancy->n_metadata; i++)
		if (bh_streq(tenancy->metadata[i]->key, pair->key))
			return bh_streq(tenancy->metadata[i]->value, pair->value);
	return false;
}

static bool is_wanted(struct served *served, void *context)
{
	const struct request *request = context;
	const Serve__Query *query = request->query;
	const Serve__Tenancy *tenancy = served->tenancy;

	if (!bh_streq(tenancy->owner, request->owner) || tenancy->builds ||
	    tenancy->started_ns < query->from_ns ||
	    (query->template_id && !bh_streq(query->template_id, tenancy->template_id)))
		return false;
	for (size_t i = 0; i < query->n_metadata; i++)
		if (!has_pair(tenancy, query->metadata[i]))
			return false;
	return true;
}

int listing_sandboxes(struct request *request, struct bh_err *err)
{
	bh_auto(served_list_free) struct served_list list = table_select(is_wanted, request);
	Serve__Page *reply = request->reply = bh_message_new(&serve__page__descriptor);
	bh_auto(page_free) struct page page = { 0 };
	const Serve__Query *query = request->query;

	for (size_t i = 0; i < list.count; i++) {
		Serve__Sandbox *sandbox = served_describe(list.items[i]);

		if (sandbox && !(sandbox->running ? query->without_running : query->without_paused))
			page_add(&page, sandbox->tenancy->started_ns, sandbox->id, sandbox);
		else
			bh_message_free(sandbox);
	}
	return page_cut(&page, query, &reply->sandboxes, &reply->n_sandboxes, &reply->next_token,
			err);
}

static bool count_one(struct served *served, void *context)
{
	const struct request *request = context;
	Serve__Counts *counts = request->reply;

	if (bh_streq(served->tenancy->owner, request->owner)) {
		*(served->running ? &counts->running : &counts->paused) += 1;
		counts->memory_mib += served->running ? served->memory_mib : 0;
	}
	return false;
}

int listing_count(struct request *request, struct bh_err *err)
{
	Serve__Counts *counts = request->reply = bh_message_new(&serve__counts__descriptor);
	struct served_list none = table_select(count_one, request);

	counts->running_max = broker.config->running_max;
	counts->has_ready = true;
	counts->ready = spares_count();
	served_list_free(&none);
	return 0;
}
