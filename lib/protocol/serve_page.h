/* One page of a list. Its token names the last item, so the next is right whatever has changed. */
#pragma once

#include "base/err.h"
#include "protocol/serve.pb-c.h"

#define PAGE_SIZE_MAX 100

/* Starts as { 0 }. */
struct page {
	struct page_item *items;
	size_t count;
};

/* Takes the message. */
void page_add(struct page *page, int64_t time_ns, const char *id, void *message);

/* Moves the messages that a query asks for to a repeated field, and sets *token if more remain. */
int page_cut(struct page *page, const Serve__Query *query, void *field, size_t *count, char **token,
	     struct bh_err *err);

void page_free(struct page *page);
