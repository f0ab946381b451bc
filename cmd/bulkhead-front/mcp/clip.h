/* Output for a model to read: the start and the end of any amount of it, as valid text. */
#pragma once

#include "base/buffer.h"

#define CLIP_HEAD_SIZE (8 * BH_KIB)
#define CLIP_TAIL_SIZE (16 * BH_KIB)

/* Starts as { 0 }. */
struct clip {
	struct bh_buf head, tail;
	uint64_t total;
};

void clip_add(struct clip *clip, const void *data, size_t size);

/* Counts bytes that were passed over. The head must be full. */
void clip_skip(struct clip *clip, uint64_t size);

/* Appends it under a title, and says what was left out or replaced. An empty one adds nothing. */
void clip_write(const struct clip *clip, const char *title, struct bh_buf *out);
void clip_free(struct clip *clip);

/* Whether bytes are UTF-8 with no NUL. */
bool clip_is_text(const uint8_t *data, size_t size);

/* Returns the size without a last character that lacks its end. */
size_t clip_whole_size(const uint8_t *data, size_t size);
