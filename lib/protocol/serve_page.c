#include "protocol/serve_page.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/message.h"

#define TIME_DIGITS 20

struct page_item {
	char *key; /* sorts by time */
	void *message;
};

void page_add(struct page *page, int64_t time_ns, const char *id, void *message)
{
	page->items = bh_realloc(page->items, page->count + 1, sizeof(struct page_item));
	page->items[page->count++] =
		(struct page_item){ bh_format("%0*" PRId64 "-%s", TIME_DIGITS, time_ns, id),
				    message };
}

void page_free(struct page *page)
{
	for (size_t i = 0; i < page->count; i++) {
		free(page->items[i].key);
		bh_message_free(page->items[i].message);
	}
	free(page->items);
}

static int compare(const void *a, const void *b, void *direction)
{
	return *(int *)direction *
	       strcmp(((const struct page_item *)a)->key, ((const struct page_item *)b)->key);
}

int page_cut(struct page *page, const Serve__Query *query, void *field, size_t *count, char **token,
	     struct bh_err *err)
{
	const struct page_item last = { query->next_token };
	size_t limit = query->has_limit ? query->limit : PAGE_SIZE_MAX, next = 0;
	int direction = query->oldest_first ? 1 : -1;
	void **messages;

	if (limit < 1 || limit > PAGE_SIZE_MAX)
		return bh_refuse(err, EINVAL, "limit must be from 1 to %d", PAGE_SIZE_MAX);
	if (last.key && strspn(last.key, "0123456789") != TIME_DIGITS)
		return bh_refuse(err, EINVAL, "nextToken is not one that this server gave");
	if (page->count > 0)
		qsort_r(page->items, page->count, sizeof(struct page_item), compare, &direction);
	while (last.key && next < page->count &&
	       compare(&page->items[next], &last, &direction) <= 0)
		next++;
	*(void ***)field = messages = bh_alloc(limit, sizeof(void *));
	for (*count = 0; *count < limit && next < page->count; next++)
		messages[(*count)++] = bh_take(&page->items[next].message);
	*token = next < page->count ? bh_strdup(page->items[next - 1].key) : NULL;
	return 0;
}
