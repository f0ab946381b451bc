#include "base/buffer.h"

#include "base/alloc.h"

const void *bh_read_view(struct bh_reader *r, size_t size)
{
	const uint8_t *view = r->next;

	if (r->overrun || size > r->left) {
		r->overrun = true;
		return NULL;
	}
	if (size > 0) {
		r->next += size;
		r->left -= size;
	}
	return view;
}

void bh_read(struct bh_reader *r, void *out, size_t size)
{
	const void *view = bh_read_view(r, size);

	if (view)
		memcpy(out, view, size);
	else
		memset(out, 0, size);
}

const char *bh_read_string(struct bh_reader *r)
{
	size_t length = r->left ? strnlen((const char *)r->next, r->left) : 0;

	return bh_read_view(r, length + 1);
}

void *bh_buf_reserve(struct bh_buf *buf, size_t size)
{
	if (size >= buf->capacity - buf->size) {
		buf->capacity = bh_max(buf->size + size + 1, buf->capacity * 2);
		buf->data = bh_realloc(buf->data, buf->capacity, 1);
		buf->data[buf->size] = '\0';
	}
	return buf->data + buf->size;
}

void bh_buf_commit(struct bh_buf *buf, size_t size)
{
	buf->size += size;
	buf->data[buf->size] = '\0';
}

void bh_buf_append(struct bh_buf *buf, const void *data, size_t size)
{
	if (size == 0)
		return;
	memcpy(bh_buf_reserve(buf, size), data, size);
	bh_buf_commit(buf, size);
}

void bh_buf_printf(struct bh_buf *buf, const char *format, ...)
{
	bh_auto(bh_freep) char *text = NULL;
	va_list args;

	va_start(args, format);
	text = bh_vformat(format, args);
	va_end(args);
	bh_buf_append(buf, text, strlen(text));
}

void bh_buf_consume(struct bh_buf *buf, size_t size)
{
	if (size >= buf->size) {
		bh_buf_free(buf);
		return;
	}
	buf->size -= size;
	memmove(buf->data, buf->data + size, buf->size + 1);
}

void bh_buf_free(struct bh_buf *buf)
{
	free(buf->data);
	*buf = (struct bh_buf){ 0 };
}

uint64_t bh_keyed_number(const char *text, const char *key)
{
	for (const char *line = text; *line; line += strcspn(line, "\n")) {
		const char *rest;

		line += strspn(line, "\n");
		rest = bh_skip_prefix(line, key);
		if (rest && *rest == ' ')
			return strtoull(rest, NULL, 10);
	}
	return 0;
}

void bh_defang(char *text)
{
	for (; *text; text++)
		if ((*text < ' ' || *text > '~') && *text != '\n' && *text != '\t')
			*text = '?';
}

/* RFC 3629, section 4. */
size_t bh_utf8_size(const char *string)
{
	const unsigned char *text = (const unsigned char *)string;
	unsigned char lead = text[0];
	unsigned char low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
	unsigned char high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
	size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;

	if (lead < 0x80)
		return 1;
	if (lead < 0xc2 || lead > 0xf4 || text[1] < low || text[1] > high)
		return 0;
	for (size_t i = 2; i < length; i++)
		if ((text[i] & 0xc0) != 0x80)
			return 0;
	return length;
}
