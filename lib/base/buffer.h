/* Bytes in and bytes out: a bounded reader for untrusted input, and a queue that grows. */
#pragma once

#include <endian.h>

#include "base/macro.h"

struct bh_reader {
	const uint8_t *next;
	size_t left;
	bool overrun; /* sticks, so one check covers a run of reads */
};

/* Returns the next size bytes in place, or NULL on overrun. */
const void *bh_read_view(struct bh_reader *r, size_t size);

/* Copies the next size bytes, or zeroes out on overrun. */
void bh_read(struct bh_reader *r, void *out, size_t size);

/* Returns the next NUL-terminated string in place, or NULL on overrun. */
const char *bh_read_string(struct bh_reader *r);

#define BH_DEFINE_READ(name, type, to_host)                    \
	static inline type bh_read_##name(struct bh_reader *r) \
	{                                                      \
		type value;                                    \
		bh_read(r, &value, sizeof(value));             \
		return to_host(value);                         \
	}
BH_DEFINE_READ(u8, uint8_t, (uint8_t))
BH_DEFINE_READ(le16, uint16_t, le16toh)
BH_DEFINE_READ(le32, uint32_t, le32toh)
BH_DEFINE_READ(le64, uint64_t, le64toh)
BH_DEFINE_READ(be16, uint16_t, be16toh)
BH_DEFINE_READ(be32, uint32_t, be32toh)

/*
 * A buffer that grows. It starts as { 0 } and has no limit: its user caps size. A NUL always
 * follows the data.
 */
struct bh_buf {
	uint8_t *data;
	size_t size;
	size_t capacity;
};

/* Returns room for size more bytes at the end. bh_buf_commit then counts those that were filled. */
void *bh_buf_reserve(struct bh_buf *buf, size_t size);
void bh_buf_commit(struct bh_buf *buf, size_t size);

void bh_buf_append(struct bh_buf *buf, const void *data, size_t size);
void bh_buf_printf(struct bh_buf *buf, const char *format, ...) bh_printf(2);

static inline void bh_buf_add_le32(struct bh_buf *buf, uint32_t value)
{
	bh_buf_append(buf, &(uint32_t){ htole32(value) }, sizeof(value));
}

static inline void bh_buf_add_le64(struct bh_buf *buf, uint64_t value)
{
	bh_buf_append(buf, &(uint64_t){ htole64(value) }, sizeof(value));
}

/* Drops size bytes from the front. An emptied buffer holds no memory. */
void bh_buf_consume(struct bh_buf *buf, size_t size);

/* Empties it. Suits bh_auto. */
void bh_buf_free(struct bh_buf *buf);

static inline const char *bh_buf_text(const struct bh_buf *buf)
{
	return buf->data ? (const char *)buf->data : "";
}

/*
 * Returns the number after key, in text whose lines are "key number" as in a cgroup's files, or 0.
 */
uint64_t bh_keyed_number(const char *text, const char *key);

/* Makes untrusted text safe to print: all but printable ASCII, tab and newline becomes '?'. */
void bh_defang(char *text);

/* Returns the size of the UTF-8 character that a string starts with, or 0 if it is malformed. */
size_t bh_utf8_size(const char *string);
