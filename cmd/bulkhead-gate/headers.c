#include <sys/socket.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/thread.h"
#include "gate.h"

/* The connections that pass unopened. This lock comes before that of the rules. */
static pthread_mutex_t passing_lock = PTHREAD_MUTEX_INITIALIZER;
static struct headers *passing;

/* Takes the list. */
static void put_in_force(struct headers *headers, Policy__HostHeaders *list,
			 struct http_filter *filter)
{
	bh_message_free(headers->list);
	headers->list = list;
	headers->fields =
		bh_realloc(headers->fields, list->n_headers + 1, sizeof(*headers->fields));
	for (size_t i = 0; i < list->n_headers; i++)
		headers->fields[i] =
			(struct http_field){ list->headers[i]->name, list->headers[i]->value };
	filter->secrets = headers->fields;
	filter->secret_count = list->n_headers;
}

bool headers_begin(struct headers *headers, const char *name, const struct permit *permit,
		   int stream_fd, struct http_filter *filter)
{
	bh_guard(&passing_lock);

	headers->generation = permit->generation;
	headers->port = permit->to.port;
	headers->stream_fd = stream_fd;
	put_in_force(headers, decide_headers(name, headers->port), filter);
	if (filter->secret_count == 0)
		DL_APPEND(passing, headers);
	return filter->secret_count > 0;
}

static bool are_same(const Policy__HostHeaders *a, const Policy__HostHeaders *b)
{
	for (size_t i = 0; i < bh_min(a->n_headers, b->n_headers); i++)
		if (!bh_streq(a->headers[i]->name, b->headers[i]->name) ||
		    !bh_streq(a->headers[i]->value, b->headers[i]->value))
			return false;
	return a->n_headers == b->n_headers;
}

/*
 * A response that is under way goes on. But half a head has been filtered for the old names, and a
 * filter that has had no secrets may have let the server switch to a protocol that echoes them.
 */
bool headers_renew(struct headers *headers, const struct permit *permit, struct http_filter *filter)
{
	bh_auto(bh_message_freep) Policy__HostHeaders *list = NULL;

	if (!headers->list || headers->generation == permit->generation)
		return true;
	headers->generation = permit->generation;
	list = decide_headers(headers->list->host, headers->port);
	if (are_same(list, headers->list))
		return true;
	if (filter->secret_count == 0 || http_filter_holds_bytes(filter))
		return false;
	put_in_force(headers, bh_take(&list), filter);
	return true;
}

void headers_free(struct headers *headers)
{
	bh_guard(&passing_lock);

	if (headers->prev)
		DL_DELETE(passing, headers);
	bh_message_free(headers->list);
	free(headers->fields);
}

void headers_end_passing(void)
{
	bh_guard(&passing_lock);

	for (const struct headers *each = passing; each; each = each->next) {
		bh_auto(bh_message_freep) Policy__HostHeaders *list =
			decide_headers(each->list->host, each->port);

		if (list->n_headers > 0)
			shutdown(each->stream_fd, SHUT_RDWR);
	}
}
