#include "mcp/clip.h"

#include <inttypes.h>

#define CHARACTER_SIZE_MAX 4
#define REPLACEMENT "\xef\xbf\xbd"

void clip_add(struct clip *clip, const void *data, size_t size)
{
	size_t first = bh_min(size, CLIP_HEAD_SIZE - clip->head.size);

	if (size == 0)
		return;
	clip->total += size;
	bh_buf_append(&clip->head, data, first);
	bh_buf_append(&clip->tail, (const char *)data + first, size - first);
	if (clip->tail.size > CLIP_TAIL_SIZE)
		bh_buf_consume(&clip->tail, clip->tail.size - CLIP_TAIL_SIZE);
}

void clip_skip(struct clip *clip, uint64_t size)
{
	clip->total += size;
	bh_buf_free(&clip->tail);
}

void clip_free(struct clip *clip)
{
	bh_buf_free(&clip->head);
	bh_buf_free(&clip->tail);
}

/* Returns the size of the first character, or 0 if that is malformed or a NUL. */
static size_t character_size(const uint8_t *data, size_t size)
{
	char copy[CHARACTER_SIZE_MAX + 1] = "";

	memcpy(copy, data, bh_min(size, CHARACTER_SIZE_MAX));
	return *copy ? bh_utf8_size(copy) : 0;
}

bool clip_is_text(const uint8_t *data, size_t size)
{
	for (size_t at = 0, length; at < size; at += length)
		if ((length = character_size(data + at, size - at)) == 0)
			return false;
	return true;
}

static bool continues(uint8_t byte)
{
	return (byte & 0xc0) == 0x80;
}

size_t clip_whole_size(const uint8_t *data, size_t size)
{
	for (size_t back = 1; back <= bh_min(size, CHARACTER_SIZE_MAX - 1); back++) {
		uint8_t lead = data[size - back];
		size_t length = lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;

		if (!continues(lead))
			return length > back ? size - back : size;
	}
	return size;
}

/* Ends with a newline. Returns how many bytes it has replaced. */
static size_t write_lines(const uint8_t *data, size_t size, struct bh_buf *out)
{
	size_t replaced = 0;

	for (size_t at = 0, length; at < size; at += length ?: 1) {
		length = character_size(data + at, size - at);
		replaced += length == 0;
		bh_buf_append(out, length ? (const char *)data + at : REPLACEMENT,
			      length ?: strlen(REPLACEMENT));
	}
	if (size > 0 && data[size - 1] != '\n')
		bh_buf_printf(out, "\n");
	return replaced;
}

static size_t write_whole(const struct clip *clip, struct bh_buf *out)
{
	bh_auto(bh_buf_free) struct bh_buf all = { 0 };

	bh_buf_append(&all, bh_buf_text(&clip->head), clip->head.size);
	bh_buf_append(&all, bh_buf_text(&clip->tail), clip->tail.size);
	return write_lines(all.data, all.size, out);
}

static size_t write_ends(const struct clip *clip, struct bh_buf *out)
{
	const uint8_t *tail = (const uint8_t *)bh_buf_text(&clip->tail);
	size_t head_size = clip_whole_size(clip->head.data, clip->head.size);
	size_t replaced = write_lines(clip->head.data, head_size, out), start = 0;

	while (start < CHARACTER_SIZE_MAX - 1 && continues(tail[start]))
		start++;
	bh_buf_printf(out, "[cut: %" PRIu64 " of %" PRIu64 " bytes are left out here]\n",
		      clip->total - head_size - (clip->tail.size - start), clip->total);
	return replaced + write_lines(tail + start, clip->tail.size - start, out);
}

void clip_write(const struct clip *clip, const char *title, struct bh_buf *out)
{
	size_t replaced;

	if (clip->total == 0)
		return;
	bh_buf_printf(out, "%s:\n", title);
	replaced = (clip->total == clip->head.size + clip->tail.size ? write_whole
								     : write_ends)(clip, out);
	if (replaced > 0)
		bh_buf_printf(out,
			      "[%zu bytes that are not UTF-8 text are shown as " REPLACEMENT "]\n",
			      replaced);
}
